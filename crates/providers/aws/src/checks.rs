//! Whether the account can hold the cluster. It is asked before anything is made, since some of that bills at once.

use aws_sdk_ec2::types::{AccountAttributeName, Route, RouteState, VpcAttributeName};
use careen_aws_sdk::calls::{Text, call};
use careen_core::{Failure, Result};

use super::design::Part;
use super::observe::{ANYWHERE, tables_of};
use super::plan::nat_zones;
use super::session::Session;

const ADDRESS_QUOTA: &str = "vpc-max-elastic-ips";

impl Session {
    /// It names all the problems at once.
    pub(super) async fn require_fit_account(&self) -> Result<()> {
        let problems = match &self.design.aws.vpc.id {
            None => Vec::from_iter(self.lack_of_addresses().await?),
            // One that has worked is its owner's to change.
            Some(_) if self.state.finished => Vec::new(),
            Some(vpc) => self.faults_of(vpc).await?,
        };
        if problems.is_empty() {
            return Ok(());
        }
        Err(Failure::new("the account cannot hold this cluster").because(problems.join("\n")))
    }

    async fn lack_of_addresses(&self) -> Result<Option<String>> {
        let (ec2, Self { design, found, .. }) = (self.aws.ec2(), self);
        let needed = nat_zones(design, found).into_iter().filter(|zone| !found.has(Part::NatAddress(*zone))).count();
        if needed == 0 {
            return Ok(None);
        }
        let limits =
            call!(ec2.describe_account_attributes().attribute_names(AccountAttributeName::from(ADDRESS_QUOTA)))?;
        let own = limits.account_attributes().iter().find(|it| it.attribute_name() == Some(ADDRESS_QUOTA));
        let Some(limit) = own.and_then(|it| it.attribute_values().first()?.attribute_value()?.parse::<usize>().ok())
        else {
            return Ok(None);
        };
        // Those of a service, or from the account's own ranges, do not count.
        let listed = call!(ec2.describe_addresses())?;
        let counted = listed.addresses().iter().filter(|it| it.service_managed().is_none());
        let left =
            limit.saturating_sub(counted.filter(|it| it.public_ipv4_pool().is_none_or(|it| it == "amazon")).count());
        let remedy = "release some, name fewer zones, or ask for more in Service Quotas";
        Ok((needed > left).then(|| {
            format!("it needs {needed} Elastic IPs, and {} has {left} of its {limit} left: {remedy}", design.aws.region)
        }))
    }

    async fn faults_of(&self, vpc: &str) -> Result<Vec<String>> {
        let (wanted, mut faults) = (&self.design.aws, Vec::new());
        let dns =
            call!(self.aws.ec2().describe_vpc_attribute().vpc_id(vpc).attribute(VpcAttributeName::EnableDnsSupport))?;
        if dns.enable_dns_support.and_then(|it| it.value) == Some(false) {
            faults.push(format!("{vpc} resolves no names: turn on its enableDnsSupport"));
        }
        let has_route = async |subnet: &String, serves: fn(&Route) -> bool| {
            let tables = tables_of(&self.aws, vpc, std::slice::from_ref(subnet)).await?;
            let mut routes = tables.iter().flat_map(|table| table.routes());
            Result::<_>::Ok(routes.any(|route| route.state() != Some(&RouteState::Blackhole) && serves(route)))
        };
        // A proxy or an endpoint of the user's needs no route that could be seen here.
        let has_own_way = wanted
            .environment
            .keys()
            .map(|name| name.to_uppercase())
            .any(|name| name == "HTTPS_PROXY" || name.starts_with("AWS_ENDPOINT_URL"));
        for subnet in wanted.vpc.subnets.iter().filter(|_| !has_own_way) {
            if !has_route(subnet, leads_to_s3).await? {
                faults.push(format!("{subnet} has no route to S3 for instances without a public address: give it a NAT gateway or S3's gateway endpoint"));
            }
        }
        for subnet in wanted.vpc.public_subnets.iter().filter(|_| !wanted.api.internal) {
            if !has_route(subnet, is_by_internet_gateway).await? {
                faults.push(format!("{subnet} is not public: it has no route to an internet gateway"));
            }
        }
        Ok(faults)
    }
}

fn is_by_internet_gateway(route: &Route) -> bool {
    route.gateway_id().text().starts_with("igw-")
}

fn leads_to_s3(route: &Route) -> bool {
    !is_by_internet_gateway(route)
        && (route.destination_cidr_block() == Some(ANYWHERE) || route.destination_prefix_list_id().is_some())
}
