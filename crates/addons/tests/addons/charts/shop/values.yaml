image: v1
migration: v1
global: {region: north}
cache: {enabled: true}
