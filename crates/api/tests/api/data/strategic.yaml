# What `kubectl patch --local` 1.34 makes of each strategic patch: the change as a merge patch, or null if it refuses.
- object: {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"a": "1", "b": "2"}, "finalizers": ["x/a", "x/b"]}, "spec": {"containers": [{"name": "a", "image": "i", "command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "ports": [{"containerPort": 1, "name": "p"}], "volumeMounts": [{"name": "v", "mountPath": "/v"}], "resources": {"requests": {"cpu": "1"}}}, {"name": "b", "image": "j"}], "tolerations": [{"key": "a"}], "volumes": [{"name": "v", "hostPath": {"path": "/v"}}]}}
  cases:
    - patch: {"spec": {"containers": [{"name": "a", "image": "x", "command": ["c"]}]}}
      change: {"spec": {"containers": [{"command": ["c"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "x", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "env": [{"name": "N", "value": "0"}, {"name": "B", "value": "x"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "N", "value": "0"}, {"name": "A", "value": "1"}, {"name": "B", "value": "x"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "env": [{"name": "C"}, {"name": "A"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "B", "value": "2"}, {"name": "C", "value": "3"}, {"name": "A", "value": "1"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "env": [{"name": "B"}, {"name": "N"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "N"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "env": [{"name": "B", "$patch": "delete"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "env": [{"name": "Z"}, {"$patch": "replace"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "Z"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "env": []}]}}
      change: {}
    - patch: {"spec": {"containers": [{"name": "a", "env": null}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "ports": [{"containerPort": 1, "protocol": "TCP"}, {"containerPort": 2}], "volumeMounts": [{"mountPath": "/w", "name": "v"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p", "protocol": "TCP"}, {"containerPort": 2}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/w", "name": "v"}, {"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "resources": {"$patch": "replace", "limits": {"cpu": "2"}}}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"limits": {"cpu": "2"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "resources": {"$patch": "delete"}}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "securityContext": {"runAsUser": 1, "runAsGroup": null}}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "securityContext": {"runAsUser": 1}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "a", "securityContext": {"$patch": "delete"}}]}}
      change: {}
    - patch: {"spec": {"containers": [{"name": "a", "securityContext": {"$patch": "replace", "runAsUser": 1}}]}}
      change: {}
    - patch: {"spec": {"containers": [{"name": "a", "$setElementOrder/env": [{"name": "C"}, {"name": "N"}, {"name": "A"}], "env": [{"name": "N"}]}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "B", "value": "2"}, {"name": "C", "value": "3"}, {"name": "N"}, {"name": "A", "value": "1"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}]}}
    - patch: {"spec": {"containers": [{"name": "c", "image": "k"}], "initContainers": [{"name": "i"}]}}
      change: {"spec": {"containers": [{"image": "k", "name": "c"}, {"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}, {"image": "j", "name": "b"}], "initContainers": [{"name": "i"}]}}
    - patch: {"spec": {"containers": [{"name": "b", "$patch": "delete"}], "tolerations": [{"key": "b"}]}}
      change: {"spec": {"containers": [{"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}], "tolerations": [{"key": "b"}]}}
    - patch: {"spec": {"$setElementOrder/containers": [{"name": "b"}, {"name": "a"}]}}
      change: {"spec": {"containers": [{"image": "j", "name": "b"}, {"command": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "C", "value": "3"}], "image": "i", "name": "a", "ports": [{"containerPort": 1, "name": "p"}], "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"mountPath": "/v", "name": "v"}]}]}}
    - patch: {"spec": {"volumes": [{"name": "v", "$retainKeys": ["name", "emptyDir"], "emptyDir": {}}]}}
      change: {"spec": {"volumes": [{"emptyDir": {}, "name": "v"}]}}
    - patch: {"metadata": {"labels": {"a": null, "c": "3"}, "finalizers": ["x/c", "x/a"]}}
      change: {"metadata": {"finalizers": ["x/c", "x/a", "x/b"], "labels": {"a": null, "c": "3"}}}
    - patch: {"metadata": {"$deleteFromPrimitiveList/finalizers": ["x/a"]}}
      change: {"metadata": {"finalizers": ["x/b"]}}
    - patch: {"spec": {"containers": [{"image": "x"}]}}
      change: null
    - patch: {"spec": {"$patch": "other"}}
      change: null
    - patch: {"spec": {"containers": [{"name": "a", "$patch": "merge"}]}}
      change: null
    - patch: {"spec": {"volumes": [{"name": "v", "$retainKeys": ["name"], "emptyDir": {}}]}}
      change: null
- object: {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": {"replicas": 2, "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}}, "template": {"spec": {"containers": [{"name": "a", "image": "i"}]}}}}
  cases:
    - patch: {"spec": {"replicas": 1, "template": {"spec": {"containers": [{"name": "a", "readinessProbe": {"periodSeconds": 1}}]}}}}
      change: {"spec": {"replicas": 1, "template": {"spec": {"containers": [{"image": "i", "name": "a", "readinessProbe": {"periodSeconds": 1}}]}}}}
    - patch: {"spec": {"strategy": {"$retainKeys": ["type"], "type": "Recreate"}}}
      change: {"spec": {"strategy": {"rollingUpdate": null, "type": "Recreate"}}}
