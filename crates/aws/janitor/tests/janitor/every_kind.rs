//! One of each kind.

use std::collections::BTreeSet;

use careen_aws_janitor::Outcome;
use careen_aws_sdk::Aws;
use careen_aws_sdk::sdk::{ec2, eks, s3};

use super::cluster::{Leak, leak};
use super::identity::{create_zone, set_record};
use super::{IMAGE, create_role, create_volume, delete, make, reason, try_sweep, with};
use crate::rig::Account;

const OPT_INS: &str = "--enable-target-group-clean --enable-key-pairs-clean=true --enable-vpc-endpoints-clean \
    --enable-s3-buckets-clean --enable-dns-zone-clean --clean-ecr-repositories absent,images";
/// Each kind, and the call that deletes it. The last six are opt-in.
const KINDS: [(&str, &str); 32] = [
    ("stack", "cloudformation:DeleteStack"),
    ("eks-cluster", "eks:DeleteCluster"),
    ("classic-load-balancer", "elb:DeleteLoadBalancer"),
    ("load-balancer", "elbv2:DeleteLoadBalancer"),
    ("auto-scaling-group", "autoscaling:DeleteAutoScalingGroup"),
    ("launch-configuration", "autoscaling:DeleteLaunchConfiguration"),
    ("launch-template", "ec2:DeleteLaunchTemplate"),
    ("instance", "ec2:TerminateInstances"),
    ("network-interface", "ec2:DeleteNetworkInterface"),
    ("subnet", "ec2:DeleteSubnet"),
    ("security-group", "ec2:DeleteSecurityGroup"),
    ("internet-gateway", "ec2:DeleteInternetGateway"),
    ("egress-only-gateway", "ec2:DeleteEgressOnlyInternetGateway"),
    ("network-acl", "ec2:DeleteNetworkAcl"),
    ("route-table", "ec2:DeleteRouteTable"),
    ("nat-gateway", "ec2:DeleteNatGateway"),
    ("vpc", "ec2:DeleteVpc"),
    ("dhcp-options", "ec2:DeleteDhcpOptions"),
    ("snapshot", "ec2:DeleteSnapshot"),
    ("volume", "ec2:DeleteVolume"),
    ("elastic-ip", "ec2:ReleaseAddress"),
    ("file-system", "efs:DeleteFileSystem"),
    ("queue", "sqs:DeleteQueue"),
    ("instance-profile", "iam:DeleteInstanceProfile"),
    ("role", "iam:DeleteRole"),
    ("oidc-provider", "iam:DeleteOpenIDConnectProvider"),
    ("vpc-endpoint", "ec2:DeleteVpcEndpoints"),
    ("target-group", "elbv2:DeleteTargetGroup"),
    ("key-pair", "ec2:DeleteKeyPair"),
    ("bucket", "s3:DeleteBucket"),
    ("ecr-image", "ecr:BatchDeleteImage"),
    ("dns-record", "route53:ChangeResourceRecordSets"),
];

async fn create_the_rest(aws: &Aws, Leak { vpc, subnets, groups, .. }: &Leak, bucket: &str) {
    let ec2 = aws.ec2();
    let template = r#"{"Resources":{"Vpc":{"Type":"AWS::EC2::VPC","Properties":{"CidrBlock":"10.9.0.0/16"}}}}"#;
    make!(aws.cloudformation().create_stack().stack_name("stack").template_body(template));
    let (role, network) =
        (create_role(aws, "eks").await, eks::types::VpcConfigRequest::builder().subnet_ids(&subnets[0]));
    make!(aws.eks().create_cluster().name("eks").role_arn(&role).resources_vpc_config(network.build()));
    make!(
        aws.eks().create_nodegroup().cluster_name("eks").nodegroup_name("nodes").node_role(&role).subnets(&subnets[0])
    );
    let selector = eks::types::FargateProfileSelector::builder().namespace("default").build();
    make!(
        aws.eks()
            .create_fargate_profile()
            .cluster_name("eks")
            .fargate_profile_name("pods")
            .pod_execution_role_arn(&role)
            .selectors(selector)
    );
    make!(
        aws.autoscaling()
            .create_launch_configuration()
            .launch_configuration_name("old")
            .image_id(IMAGE)
            .instance_type("t3.micro")
    );
    make!(ec2.create_egress_only_internet_gateway().vpc_id(vpc));
    let list = make!(ec2.create_network_acl().vpc_id(vpc)).network_acl.unwrap().network_acl_id;
    let lists = make!(ec2.describe_network_acls()).network_acls.unwrap();
    let link = lists.iter().flat_map(|it| it.associations()).find(|it| it.subnet_id() == Some(&subnets[2])).unwrap();
    make!(
        ec2.replace_network_acl_association()
            .set_association_id(link.network_acl_association_id.clone())
            .set_network_acl_id(list)
    );
    make!(ec2.create_network_interface().subnet_id(&subnets[1]).groups(&groups[1]));
    let setting = ec2::types::NewDhcpConfiguration::builder().key("domain-name").values("example.test").build();
    let options = make!(ec2.create_dhcp_options().dhcp_configurations(setting)).dhcp_options.unwrap().dhcp_options_id;
    make!(ec2.associate_dhcp_options().vpc_id(vpc).set_dhcp_options_id(options));
    make!(ec2.create_snapshot().volume_id(create_volume(aws).await));
    let system = make!(aws.efs().create_file_system().creation_token("x")).file_system_id;
    make!(aws.efs().create_mount_target().file_system_id(system).subnet_id(&subnets[1]));
    make!(aws.sqs().create_queue().queue_name("plain"));
    make!(
        aws.iam()
            .create_open_id_connect_provider()
            .url("https://issuer.example.test/id/1")
            .thumbprint_list("a".repeat(40))
    );

    make!(
        ec2.create_vpc_endpoint()
            .vpc_id(vpc)
            .vpc_endpoint_type("Gateway".into())
            .service_name("com.amazonaws.us-east-1.s3")
    );
    make!(aws.elbv2().create_target_group().name("targets").protocol("HTTP".into()).port(80).vpc_id(vpc));
    make!(ec2.create_key_pair().key_name("key").key_type("ed25519".into()));
    make!(aws.s3().create_bucket().bucket(bucket));
    let versioning = s3::types::VersioningConfiguration::builder().status("Enabled".into()).build();
    make!(aws.s3().put_bucket_versioning().bucket(bucket).versioning_configuration(versioning));
    for key in ["a", "a", "b <&> é", "c"] {
        make!(aws.s3().put_object().bucket(bucket).key(key));
    }
    make!(aws.s3().delete_object().bucket(bucket).key("c"));
    for name in ["images", "not-named"] {
        make!(aws.ecr().create_repository().repository_name(name));
        let manifest = r#"{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","layers":[]}"#;
        make!(aws.ecr().put_image().repository_name(name).image_manifest(manifest).image_tag("1"));
    }
    let zone = create_zone(aws).await;
    for name in ["a", "b", "*"] {
        set_record(aws, &zone, name, "192.0.2.1").await;
    }
}

#[tokio::test]
async fn each_is_listed_and_deleted_and_the_opt_in_ones_only_when_asked() {
    let account = Account::new();
    let aws = account.aws();
    let leak = leak(&aws).await;
    create_the_rest(&aws, &leak, &format!("bucket-{}", account.id)).await;
    account.page_by(2);
    let kinds =
        |lines: Vec<String>| BTreeSet::from_iter(lines.iter().map(|line| line.split(' ').next().unwrap().to_owned()));

    account.take_calls();
    let listed = try_sweep(
        &account.aws_as(careen_aws_sdk::Component::JanitorDryRun, None),
        "--all --enable-s3-buckets-clean=false",
    )
    .await
    .unwrap();
    listed.verdict().unwrap();
    let due = kinds(with(&listed, Outcome::Due));
    assert!(KINDS[26..].iter().all(|(kind, _)| !due.contains(*kind)), "{due:?}");
    assert!(reason(&listed, &leak.vpc).starts_with("it stays with vpc-endpoint"));
    let is_read = |name: &str| [":Describe", ":List", ":Get"].iter().any(|verb| name.contains(verb));
    assert_eq!(account.take_calls().into_iter().find(|call| !is_read(&call.name)), None);

    let report = delete(&account, &format!("--all {OPT_INS}")).await;
    report.verdict().unwrap();
    let (deleted, calls) = (kinds(with(&report, Outcome::Deleted)), account.take_calls());
    for (kind, name) in KINDS {
        assert!(deleted.contains(kind) && calls.iter().any(|call| call.name == name && call.status < 300), "{kind}");
    }
    // The stack's VPC went with the stack.
    assert_eq!(calls.iter().filter(|call| call.name == "ec2:DeleteVpc" && call.status == 200).count(), 1);
    let after = try_sweep(&aws, &format!("--all {OPT_INS}")).await.unwrap();
    assert_eq!(after.notable().map(|row| &row.id).collect::<Vec<_>>(), Vec::<&String>::new());
    assert_eq!(make!(aws.ecr().list_images().repository_name("not-named")).image_ids().len(), 1);
}
