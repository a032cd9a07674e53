use careen_aws_sdk::{Aws, AwsOptions, AwsResult, Instances};
use careen_core::Failure;

use crate::rig::{Account, config};

#[tokio::test]
async fn accounts_and_regions_are_apart_and_calls_are_recorded() {
    let (account, other) = (Account::new(), Account::new());
    let europe = account.aws().in_region("eu-west-1");
    europe.sqs().create_queue().queue_name("jobs").send().await.unwrap();
    for (aws, queues) in [(&europe, 1), (&account.aws(), 0), (&other.aws().in_region("eu-west-1"), 0)] {
        assert_eq!(aws.sqs().list_queues().send().await.unwrap().queue_urls().len(), queues);
    }
    let calls = account.take_calls().into_iter().map(|call| format!("{} {}", call.name, call.region));
    assert_eq!(
        Vec::from_iter(calls),
        ["sqs:CreateQueue eu-west-1", "sqs:ListQueues eu-west-1", "sqs:ListQueues us-east-1"]
    );
}

#[tokio::test]
async fn a_role_is_assumed_once_for_all_regions() {
    let account = Account::new();
    let role = account.aws().iam().create_role().role_name("sweeper").assume_role_policy_document("{}").send().await;
    let aws = account.aws_with(&AwsOptions { role_arn: Some(role.unwrap().role.unwrap().arn), limits: None });
    for aws in [aws.in_region("eu-west-1"), aws] {
        let caller = aws.sts().get_caller_identity().send().await.unwrap().arn.unwrap();
        assert_eq!(caller, format!("arn:aws:sts::{}:assumed-role/sweeper/careen", account.id));
    }
    assert_eq!(account.take_calls().iter().filter(|call| call.name == "sts:AssumeRole").count(), 1);

    let gone = format!("arn:aws:iam::{}:role/gone", account.id);
    let aws = account.aws_with(&AwsOptions { role_arn: Some(gone), limits: None });
    let error = aws.sqs().list_queues().send().await.aws().unwrap_err();
    assert_eq!(error.code(), None, "STS's code must not pass for the call's own");
    assert!(Failure::from(error).hint.unwrap().contains("a role must exist"));
}

#[tokio::test]
async fn a_failure_names_the_call_the_code_the_message_and_the_remedy() {
    let account = Account::new();
    let aws = account.aws();
    let error = aws.iam().get_role().role_name("gone").send().await.aws().unwrap_err();
    assert_eq!(error.code(), Some("NoSuchEntity"));
    let failure = Failure::from(error);
    assert_eq!(failure.to_string(), "iam:GetRole failed: NoSuchEntity: Role gone not found");
    assert_eq!(failure.hint, None);

    for (status, code, remedy) in [
        (403, "UnauthorizedOperation", "allow ec2:DescribeVpcs for"),
        (401, "AuthFailure", "check careen's AWS credentials"),
        (400, "RequestExpired", "renew"),
        (503, "RequestLimitExceeded", "--aws-api-throttle"),
    ] {
        account.fail("ec2:DescribeVpcs", status, code);
        let failure = Failure::from(aws.ec2().describe_vpcs().send().await.aws().unwrap_err());
        assert_eq!(failure.chain, ["ec2:DescribeVpcs failed", code, "The test asked for this failure."]);
        assert!(failure.hint.unwrap().contains(remedy), "{code}");
        account.heal();
    }
}

#[tokio::test]
async fn a_call_that_is_never_answered_says_why() {
    // Bound, so that nothing else has the port, and not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let config = config(&format!("http://{}", socket.local_addr().unwrap()), "OWN");
    let aws = Aws::from_config(&config, &AwsOptions::default());
    let failure = Failure::from(aws.sts().get_caller_identity().send().await.aws().unwrap_err());
    assert!(failure.to_string().contains("Connection refused"), "{failure}");
    assert!(failure.hint.unwrap().contains("AWS_ENDPOINT_URL"));

    tokio::time::pause();
    let aws = Aws::from_config(&config, &AwsOptions { limits: Some("STS:=1e-9:1".parse().unwrap()), role_arn: None });
    let failure = Failure::from(aws.sts().get_caller_identity().send().await.aws().unwrap_err());
    assert_eq!(failure.hint.as_deref(), Some("raise the limit with --aws-api-throttle"), "{failure}");
}

#[tokio::test]
async fn a_new_instance_is_found_and_a_failure_is_not_an_absence() {
    let account = Account::new();
    let aws = account.aws();
    let instances = Instances::new(&aws);
    let dead = "i-00000000000000000";
    assert_eq!(instances.get(dead).await.unwrap(), None);

    let launch = aws.ec2().run_instances().image_id("ami-12c6146b").min_count(1).max_count(1).send().await.unwrap();
    let new = launch.instances()[0].instance_id().unwrap();
    let (found, absent) = tokio::join!(instances.get(new), instances.get(dead));
    assert_eq!((found.unwrap().unwrap().instance_id(), absent.unwrap()), (Some(new), None));

    account.fail("ec2:DescribeInstances", 403, "UnauthorizedOperation");
    assert_eq!(instances.get(dead).await.unwrap_err().code(), Some("UnauthorizedOperation"));
}

#[test]
fn the_flag_refuses_an_unknown_service() {
    let command = <AwsOptions as clap::Args>::augment_args(clap::Command::new("careen"));
    let parse = |rules| command.clone().try_get_matches_from(["careen", "--aws-api-throttle", rules]);
    assert!(parse("EC2:^Describe=2:10").is_ok());
    assert!(parse("EC3:^Describe=2:10").unwrap_err().to_string().contains("unknown service \"EC3\""));
}
