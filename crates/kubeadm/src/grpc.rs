//! The gRPC calls that CRI and etcd need here.

use careen_core::Failure;
use http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

/// A message of which no field is sent, or none is wanted.
#[derive(Clone, prost::Message)]
pub(crate) struct Nothing {}

pub(crate) async fn call<Q, A>(channel: &Channel, method: &'static str, request: Q) -> Result<A, Status>
where
    Q: prost::Message + 'static,
    A: prost::Message + Default + 'static,
{
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let codec = tonic_prost::ProstCodec::default();
    Ok(client.unary(Request::new(request), PathAndQuery::from_static(method), codec).await?.into_inner())
}

pub(crate) async fn stream<A>(channel: &Channel, method: &'static str) -> Result<Streaming<A>, Status>
where
    A: prost::Message + Default + 'static,
{
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let (request, codec) = (Request::new(Nothing {}), tonic_prost::ProstCodec::default());
    Ok(client.server_streaming(request, PathAndQuery::from_static(method), codec).await?.into_inner())
}

/// The server's own words, or else the deepest cause of not reaching it.
pub(crate) fn explain(status: Status) -> Failure {
    let root = std::iter::successors(std::error::Error::source(&status), |cause| cause.source()).last();
    Failure::new(root.map_or_else(|| status.message().to_owned(), ToString::to_string))
}
