- rule: >-
    !has(self.path) && [has(self.url), has(self.git), has(self.oci), has(self.helmRepository), has(self.configMap),
    has(self.secret), has(self.inline)].exists_one(is, is)
  message: needs exactly one of url, git, oci, helmRepository, configMap, secret, inline; path is for files only
