apiVersion: v1
kind: Config
clusters: [{name: $cluster_name, cluster: $cluster}]
contexts: [{name: $cluster_name, context: {cluster: $cluster_name, user: $user_name}}]
current-context: $cluster_name
users: [{name: $user_name, user: $user}]
