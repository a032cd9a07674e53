//! What `init` prints last. Scripts cut the join commands out of it, so it is laid out as kubeadm's.

const USAGE: &str = r#"
Your Kubernetes control-plane has initialized successfully!

To start using your cluster, you need to run the following as a regular user:

  mkdir -p $HOME/.kube
  sudo cp -i /etc/kubernetes/admin.conf $HOME/.kube/config
  sudo chown $(id -u):$(id -g) $HOME/.kube/config

Alternatively, if you are the root user, you can run:

  export KUBECONFIG=/etc/kubernetes/admin.conf

You should now deploy a pod network to the cluster.
Run "kubectl apply -f [podnetwork].yaml" with one of the options listed at:
  https://kubernetes.io/docs/concepts/cluster-administration/addons/
"#;

pub(super) struct Summary<'a> {
    pub program: &'a str,
    pub endpoint: String,
    pub token: String,
    pub pins: Vec<String>,
    /// Only a cluster with an endpoint of its own can take more control planes.
    pub takes_control_planes: bool,
    /// Set if the certificates were uploaded.
    pub certificate_key: Option<String>,
}

impl Summary<'_> {
    pub(super) fn text(&self) -> String {
        let Self { program, endpoint, token, .. } = self;
        let pins: String = self.pins.iter().map(|pin| format!("--discovery-token-ca-cert-hash {pin} ")).collect();
        let join = format!("{program} join {endpoint} --token {token} \\\n\t{pins}");
        let control_planes = match &self.certificate_key {
            _ if !self.takes_control_planes => String::new(),
            Some(key) => format!(
                "\nYou can now join any number of control-plane nodes running the following command on each as \
                 root:\n\n  \
                 {join}\\\n\t--control-plane --certificate-key {key}\n\n\
                 Please note that the certificate-key gives access to cluster sensitive data, keep it secret!\n\
                 As a safeguard, uploaded-certs will be deleted in two hours; If necessary, you can use\n\
                 \"{program} init phase upload-certs --upload-certs\" to reload certs afterward.\n"
            ),
            None => format!(
                "\nYou can now join any number of control-plane nodes by copying certificate authorities\n\
                 and service account keys on each node and then running the following as root:\n\n  \
                 {join}\\\n\t--control-plane \n"
            ),
        };
        let workers = "Then you can join any number of worker nodes by running the following on each as root:";
        format!("{USAGE}{control_planes}\n{workers}\n\n{join}")
    }
}
