maxPods: 42
logging: {verbosity: 3}
