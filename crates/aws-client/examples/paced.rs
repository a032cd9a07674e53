use careen_aws_client::{CredentialCache, Pacer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let role = std::env::args().nth(1).ok_or("usage: paced ROLE_ARN")?;
    let shared = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let pacer = Pacer::new("EC2:^Describe=4:20".parse()?);

    let sts = aws_sdk_sts::config::Builder::from(&shared).http_client(pacer.clone()).interceptor(pacer.clone());
    let request = aws_sdk_sts::Client::from_conf(sts.build()).assume_role().role_arn(role).role_session_name("paced");

    let ec2 = aws_sdk_ec2::config::Builder::from(&shared).http_client(pacer.clone()).interceptor(pacer.clone());
    let ec2 = aws_sdk_ec2::Client::from_conf(ec2.credentials_provider(CredentialCache::assume_role(request)).build());

    // Twenty calls go at once, and then four a second.
    for _ in 0..40 {
        ec2.describe_vpcs().send().await?;
    }
    Ok(())
}
