//! What must hold for each of the services.

use careen_aws_sdk::sdk::{eks, elb};
use careen_aws_sdk::{Aws, AwsError, AwsResult};
use prometheus_client::registry::Registry;

use crate::rig::Account;

/// The SDK's id of each service, and how it spells a throttle.
const SERVICES: [(&str, &str); 13] = [
    ("Auto Scaling", "Throttling"),
    ("CloudFormation", "Throttling"),
    ("EC2", "RequestLimitExceeded"),
    ("ECR", "ThrottlingException"),
    ("EFS", "ThrottlingException"),
    ("EKS", "TooManyRequestsException"),
    ("Elastic Load Balancing", "Throttling"),
    ("Elastic Load Balancing v2", "ThrottlingException"),
    ("IAM", "Throttling"),
    ("Route 53", "Throttling"),
    ("S3", "SlowDown"),
    ("SQS", "RequestThrottled"),
    ("STS", "Throttling"),
];

/// The size of each page of one list of the service.
async fn pages(aws: &Aws, service: &str) -> Result<Vec<usize>, AwsError> {
    macro_rules! sizes {
        ($request:expr, $items:ident) => {
            $request.into_paginator().send().try_collect().await.aws()?.iter().map(|page| page.$items().len()).collect()
        };
    }
    Ok(match service {
        "Auto Scaling" => sizes!(aws.autoscaling().describe_launch_configurations(), launch_configurations),
        "CloudFormation" => sizes!(aws.cloudformation().describe_stacks(), stacks),
        "EC2" => sizes!(aws.ec2().describe_volumes(), volumes),
        "ECR" => sizes!(aws.ecr().describe_repositories(), repositories),
        "EFS" => sizes!(aws.efs().describe_file_systems(), file_systems),
        "EKS" => sizes!(aws.eks().list_clusters(), clusters),
        "Elastic Load Balancing" => sizes!(aws.elb().describe_load_balancers(), load_balancer_descriptions),
        "Elastic Load Balancing v2" => sizes!(aws.elbv2().describe_target_groups(), target_groups),
        "IAM" => sizes!(aws.iam().list_roles(), roles),
        "Route 53" => sizes!(aws.route53().list_hosted_zones(), hosted_zones),
        "S3" => sizes!(aws.s3().list_buckets(), buckets),
        "SQS" => sizes!(aws.sqs().list_queues().max_results(1000), queue_urls),
        _ => aws.sts().get_caller_identity().send().await.aws().map(|_| Vec::new())?,
    })
}

async fn create_one_of_each(aws: &Aws, name: &str) {
    let launch = aws.autoscaling().create_launch_configuration().launch_configuration_name(name);
    launch.image_id("ami-12c6146b").instance_type("t3.micro").send().await.unwrap();
    aws.cloudformation().create_stack().stack_name(name).template_body(r#"{"Resources":{}}"#).send().await.unwrap();
    aws.ec2().create_volume().size(1).availability_zone("us-east-1a").send().await.unwrap();
    aws.ecr().create_repository().repository_name(name).send().await.unwrap();
    aws.efs().create_file_system().creation_token(name).send().await.unwrap();
    let cluster = aws.eks().create_cluster().name(name).role_arn("arn:aws:iam::123456789012:role/eks");
    cluster.resources_vpc_config(eks::types::VpcConfigRequest::builder().build()).send().await.unwrap();
    let listener = elb::types::Listener::builder().protocol("tcp").load_balancer_port(80).instance_port(80).build();
    let balancer = aws.elb().create_load_balancer().load_balancer_name(name).availability_zones("us-east-1a");
    balancer.listeners(listener.unwrap()).send().await.unwrap();
    aws.elbv2().create_target_group().name(name).target_type("lambda".into()).send().await.unwrap();
    aws.iam().create_role().role_name(name).assume_role_policy_document("{}").send().await.unwrap();
    aws.route53().create_hosted_zone().name(format!("{name}.test")).caller_reference(name).send().await.unwrap();
    aws.s3().create_bucket().bucket(name).send().await.unwrap();
    aws.sqs().create_queue().queue_name(name).send().await.unwrap();
}

#[tokio::test]
async fn the_rig_pages_each_services_lists() {
    let account = Account::new();
    let aws = account.aws();
    for number in 0..3 {
        create_one_of_each(&aws, &format!("paged-{number}")).await;
    }
    account.page_by(2);
    for (service, _) in SERVICES.into_iter().filter(|(service, _)| *service != "STS") {
        assert_eq!(pages(&aws, service).await.unwrap(), [2, 1], "{service}");
    }
}

#[tokio::test]
async fn each_service_is_paced_and_its_throttle_is_recognised() {
    let account = Account::new();
    account.throttle(".*", 1);
    for (service, code) in SERVICES {
        let aws = account.aws();
        assert_eq!(pages(&aws, service).await.unwrap_err().code(), Some(code), "{service}");

        let (mut registry, mut text) = (Registry::default(), String::new());
        aws.pacer().register_metrics(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let attempts = account.take_calls().len();
        for name in ["calls", "throttles"] {
            let series = format!("aws_api_{name}_total{{service=\"{service}\",");
            let line = text.lines().find(|line| line.starts_with(&series)).expect(&text);
            assert!(line.ends_with(&format!("}} {attempts}")), "{line}");
            assert_eq!(line.contains("region=\"global\""), ["IAM", "Route 53"].contains(&service), "{line}");
        }
    }
}
