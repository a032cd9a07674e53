//! What `init` prints last. Scripts cut the join commands out of it, so it is laid out as kubeadm's.

use careen_core::Result;

use super::Init;
use crate::dry_run::WITHHELD;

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

impl Init {
    pub(super) fn summary(&self) -> Result<String> {
        let (options, plane) = (&self.options, self.plane());
        let (program, endpoint) = (&options.program, plane.endpoint());
        let token = self.tokens.first().filter(|_| options.print_token);
        let token = token.map_or(WITHHELD.to_owned(), |token| token.value.to_string());
        let key = if options.print_certificate_key { self.certificate_key.to_string() } else { WITHHELD.to_owned() };
        let authorities = self.disk.certificates(&plane.pki("ca.crt"))?;
        let pins: String =
            authorities.iter().map(|ca| format!("--discovery-token-ca-cert-hash {} ", ca.pin())).collect();
        let join = format!("{program} join {endpoint} --token {token} \\\n\t{pins}");
        let control_planes = match options.upload_certs {
            // Only a cluster with an endpoint of its own can take more control planes.
            _ if options.cluster.control_plane_endpoint.is_empty() => String::new(),
            true => format!(
                "\nYou can now join any number of control-plane nodes running the following command on each as \
                 root:\n\n  \
                 {join}\\\n\t--control-plane --certificate-key {key}\n\n\
                 Please note that the certificate-key gives access to cluster sensitive data, keep it secret!\n\
                 As a safeguard, uploaded-certs will be deleted in two hours; If necessary, you can use\n\
                 \"{program} init phase upload-certs --upload-certs\" to reload certs afterward.\n"
            ),
            false => format!(
                "\nYou can now join any number of control-plane nodes by copying certificate authorities\n\
                 and service account keys on each node and then running the following as root:\n\n  \
                 {join}\\\n\t--control-plane \n"
            ),
        };
        let workers = "Then you can join any number of worker nodes by running the following on each as root:";
        Ok(format!("{USAGE}{control_planes}\n{workers}\n\n{join}"))
    }
}
