//! What a cluster leaves behind.

use careen_aws_janitor::Outcome;
use careen_aws_sdk::sdk::{autoscaling, ec2, elb};
use careen_aws_sdk::{Aws, AwsResult};
use serde_json::json;

use super::{IMAGE, create_role, create_vpc, delete, make, reason, tag, with};
use crate::rig::Account;

pub(super) struct Leak {
    pub(super) vpc: String,
    pub(super) subnets: Vec<String>,
    pub(super) groups: Vec<String>,
    pub(super) instance: String,
    pub(super) balancer: String,
}

pub(super) async fn leak(aws: &Aws) -> Leak {
    let (ec2, iam, vpc) = (aws.ec2(), aws.iam(), create_vpc(aws).await);
    let (mut subnets, mut groups) = (Vec::new(), Vec::new());
    for (number, zone) in ["us-east-1a", "us-east-1b", "us-east-1c"].into_iter().enumerate() {
        let subnet = ec2.create_subnet().vpc_id(&vpc).cidr_block(format!("10.0.{number}.0/24")).availability_zone(zone);
        subnets.push(make!(subnet).subnet.unwrap().subnet_id.unwrap());
        groups
            .push(make!(ec2.create_security_group().vpc_id(&vpc).group_name(zone).description("x")).group_id.unwrap());
    }
    for (from, to) in [(0, 1), (1, 2), (2, 0), (1, 0)] {
        let pair = ec2::types::UserIdGroupPair::builder().group_id(&groups[from]).build();
        let rule = ec2::types::IpPermission::builder()
            .ip_protocol("tcp")
            .from_port(1)
            .to_port(443)
            .user_id_group_pairs(pair)
            .build();
        make!(ec2.authorize_security_group_ingress().group_id(&groups[to]).ip_permissions(rule.clone()));
        make!(ec2.authorize_security_group_egress().group_id(&groups[to]).ip_permissions(rule));
    }
    let gateway = make!(ec2.create_internet_gateway()).internet_gateway.unwrap().internet_gateway_id.unwrap();
    make!(ec2.attach_internet_gateway().internet_gateway_id(&gateway).vpc_id(&vpc));
    let address = make!(ec2.allocate_address().domain("vpc".into())).allocation_id.unwrap();
    let nat = make!(ec2.create_nat_gateway().subnet_id(&subnets[0]).allocation_id(address))
        .nat_gateway
        .unwrap()
        .nat_gateway_id;
    for (subnet, gateway, nat) in [(&subnets[0], Some(gateway), None), (&subnets[1], None, nat)] {
        let table = make!(ec2.create_route_table().vpc_id(&vpc)).route_table.unwrap().route_table_id.unwrap();
        make!(
            ec2.create_route()
                .route_table_id(&table)
                .destination_cidr_block("0.0.0.0/0")
                .set_gateway_id(gateway)
                .set_nat_gateway_id(nat)
        );
        make!(ec2.associate_route_table().route_table_id(table).subnet_id(subnet));
    }

    let policy = r#"{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"ec2:Describe*","Resource":"*"}]}"#;
    let managed = make!(iam.create_policy().policy_name("shared").policy_document(policy)).policy.unwrap().arn.unwrap();
    for name in ["control-plane", "worker"] {
        create_role(aws, name).await;
        for number in 0..3 {
            make!(iam.put_role_policy().role_name(name).policy_name(format!("own-{number}")).policy_document(policy));
        }
        make!(iam.attach_role_policy().role_name(name).policy_arn(&managed));
        make!(iam.create_instance_profile().instance_profile_name(name));
        make!(iam.add_role_to_instance_profile().instance_profile_name(name).role_name(name));
    }
    let profile = ec2::types::IamInstanceProfileSpecification::builder().name("control-plane").build();
    let launch = ec2
        .run_instances()
        .image_id(IMAGE)
        .min_count(1)
        .max_count(1)
        .subnet_id(&subnets[1])
        .iam_instance_profile(profile);
    let instance = make!(launch.security_group_ids(&groups[0])).instances()[0].instance_id().unwrap().to_owned();
    let profile = ec2::types::LaunchTemplateIamInstanceProfileSpecificationRequest::builder().name("worker").build();
    let data = ec2::types::RequestLaunchTemplateData::builder().image_id(IMAGE).instance_type("t3.micro".into());
    let data = data.iam_instance_profile(profile).security_group_ids(&groups[1]).build();
    make!(ec2.create_launch_template().launch_template_name("workers").launch_template_data(data));
    let template =
        autoscaling::types::LaunchTemplateSpecification::builder().launch_template_name("workers").version("1").build();
    let group =
        aws.autoscaling().create_auto_scaling_group().auto_scaling_group_name("workers").launch_template(template);
    make!(group.min_size(3).max_size(3).vpc_zone_identifier(&subnets[2]));

    let listener =
        elb::types::Listener::builder().protocol("tcp").load_balancer_port(443).instance_port(443).build().unwrap();
    make!(
        aws.elb()
            .create_load_balancer()
            .load_balancer_name("api")
            .listeners(listener)
            .subnets(&subnets[0])
            .security_groups(&groups[2])
    );
    let balancer = aws.elbv2().create_load_balancer().name("service").subnets(&subnets[0]).subnets(&subnets[2]);
    let balancer =
        make!(balancer.security_groups(&groups[2])).load_balancers()[0].load_balancer_arn().unwrap().to_owned();
    Leak { vpc, subnets, groups, instance, balancer }
}

/// Counted without the janitor.
async fn census(aws: &Aws) -> [usize; 11] {
    let ec2 = aws.ec2();
    let alive = ec2::types::Filter::builder().name("instance-state-name").values("running").values("shutting-down");
    [
        make!(ec2.describe_vpcs()).vpcs().len(),
        make!(ec2.describe_subnets()).subnets().len(),
        make!(ec2.describe_security_groups()).security_groups().len(),
        make!(ec2.describe_internet_gateways()).internet_gateways().len(),
        make!(ec2.describe_addresses()).addresses().len(),
        make!(ec2.describe_volumes()).volumes().len(),
        make!(ec2.describe_instances().filters(alive.build())).reservations().len(),
        make!(aws.autoscaling().describe_auto_scaling_groups()).auto_scaling_groups().len(),
        make!(aws.elb().describe_load_balancers()).load_balancer_descriptions().len(),
        make!(aws.elbv2().describe_load_balancers()).load_balancers().len(),
        make!(aws.iam().list_roles()).roles().len(),
    ]
}

#[tokio::test]
async fn a_whole_cluster_goes_in_one_run_despite_dependencies_pages_and_throttles() {
    let account = Account::new();
    let aws = account.aws();
    let before = census(&aws).await;
    let Leak { vpc, subnets, groups, .. } = leak(&aws).await;
    assert!(census(&aws).await.iter().zip(before).all(|(now, before)| *now > before));
    let refusals = [
        aws.ec2().delete_subnet().subnet_id(&subnets[0]).send().await.aws().map(drop),
        aws.ec2().delete_security_group().group_id(&groups[1]).send().await.aws().map(drop),
        aws.ec2().delete_vpc().vpc_id(&vpc).send().await.aws().map(drop),
    ];
    assert!(refusals.into_iter().all(|answer| answer.unwrap_err().code() == Some("DependencyViolation")));

    account.page_by(2);
    account.throttle(".*", 9);
    account.take_calls();
    let report = delete(&account, "--ttl 0s").await;
    report.verdict().unwrap();
    assert!(account.take_calls().iter().filter(|call| call.status == 503).count() > 5);
    account.heal();
    account.page_by(1000);
    assert_eq!((census(&aws).await, with(&report, Outcome::Kept)), (before, Vec::new()));
}

#[tokio::test]
async fn a_protected_instance_keeps_all_that_it_depends_on_and_no_more() {
    let account = Account::new();
    let aws = account.aws();
    let leak = leak(&aws).await;
    tag(&aws, &leak.instance, "keep").await;
    let report = delete(&account, "--all --exclude-tags keep").await;
    report.verdict().unwrap();
    let mut kept: Vec<_> =
        with(&report, Outcome::Kept).iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    kept.sort();
    // Its subnet's route leads to the NAT gateway, whose own subnet's leads out. Its group names the two others.
    let expected = "elastic-ip instance instance-profile internet-gateway nat-gateway role route-table route-table \
        security-group security-group security-group subnet subnet volume vpc";
    assert_eq!(kept.join(" "), expected);
    assert_eq!(reason(&report, "control-plane"), format!("it stays with instance {}", leak.instance));
    let deleted = with(&report, Outcome::Deleted);
    for gone in
        ["role worker".into(), format!("load-balancer {}", leak.balancer), format!("subnet {}", leak.subnets[2])]
    {
        assert!(deleted.contains(&gone), "{gone} is not among {deleted:?}");
    }
    let group = make!(aws.ec2().describe_security_groups().group_ids(&leak.groups[0]));
    assert_eq!(
        group.security_groups()[0].ip_permissions().iter().flat_map(|rule| rule.user_id_group_pairs()).count(),
        2
    );
}

#[tokio::test]
async fn only_expired_clusters_go_and_with_all_that_their_controllers_made() {
    let account = Account::new();
    let (aws, mut made) = (account.aws(), Vec::new());
    for (name, expiry) in [("over", "2001-01-01T00:00:00Z"), ("lasting", "2999-01-01T00:00:00Z")] {
        let vpc = create_vpc(&aws).await;
        let own =
            json!([{"Key": "careen.dev/cluster", "Value": name}, {"Key": "careen.dev/expires-at", "Value": expiry}]);
        let subnet =
            account.call("ec2:CreateSubnet", json!({"VpcId": vpc, "CidrBlock": "10.0.0.0/24"}))["Subnet"]["SubnetId"]
                .take();
        account.call("ec2:CreateTags", json!({"Resources": [vpc, subnet], "Tags": own}));
        let tags = json!([{"Key": format!("kubernetes.io/cluster/{name}"), "Value": "owned"}]);
        account.call(
            "elbv2:CreateLoadBalancer",
            json!({"Name": name, "Type": "network", "Subnets": [subnet], "Tags": tags}),
        );
        account.call(
            "elbv2:CreateTargetGroup",
            json!({"Name": name, "Protocol": "TCP", "Port": 1, "VpcId": vpc, "Tags": tags}),
        );
        made.push(vpc);
    }
    // The proxy makes it two days old.
    create_role(&aws, "old").await;
    let report = delete(&account, "--expired-clusters").await;
    report.verdict().unwrap();
    let deleted = with(&report, Outcome::Deleted);
    let kinds = Vec::from_iter(deleted.iter().map(|line| line.split(' ').next().unwrap()));
    assert_eq!(kinds, ["load-balancer", "target-group", "subnet", "vpc"]);
    assert_eq!(
        (&deleted[3], reason(&report, "old")),
        (&format!("vpc {}", made[0]), "it is part of no expired cluster")
    );
}
