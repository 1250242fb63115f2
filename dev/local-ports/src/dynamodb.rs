//! A stand-in for DynamoDB: the real SDK client, whose HTTP requests go straight into dynoxide.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aws_runtime::invocation_id::InvocationIdInterceptor;
use aws_runtime::request_info::RequestInfoInterceptor;
use aws_runtime::service_clock_skew::ServiceClockSkewInterceptor;
use aws_runtime::user_agent::UserAgentInterceptor;
use aws_sdk_dynamodb::config::endpoint::{Endpoint, EndpointFuture, ResolveEndpoint};
use aws_sdk_dynamodb::config::{IdentityCache, StalledStreamProtectionConfig, auth, endpoint};
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::auth::{AuthSchemeId, AuthSchemeOption, AuthSchemeOptionsFuture};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::interceptors::context::BeforeSerializationInterceptorContextRef;
use aws_smithy_runtime_api::client::interceptors::{Intercept, disable_interceptor};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::retry::RetryConfig;
use aws_smithy_types::timeout::TimeoutConfig;
use dynoxide::actions::batch_get_item::BatchGetItemRequest;
use dynoxide::actions::batch_write_item::BatchWriteItemRequest;
use dynoxide::actions::transact_get_items::TransactGetItemsRequest;
use dynoxide::actions::transact_write_items::{TransactWriteItemsRequest, TransactWriteItemsResponse};
use dynoxide::actions::{delete_item, get_item, put_item, query, scan, update_item};
use dynoxide::types::ConsumedCapacity;
use dynoxide::{Database, DynoxideError};
use serde::de::DeserializeOwned;
use serde_json::json;
use threadline_aws::DynamoDb;
use threadline_ports::{Clock, PortError};

use crate::{Call, Probe, Service};

/// Without a limit, dynoxide loads all that is left for each page of 1 MB, which takes quadratic time.
const PAGE_ITEMS: usize = 128;

pub(crate) fn open(dir: Option<&Path>, clock: Clock) -> dynoxide::Result<Database> {
    let Some(dir) = dir else { return Database::memory_with_clock(Arc::new(SweepClock(clock))) };
    let database = Database::new(&dir.join("tables.sqlite").to_string_lossy())?;
    // This is dynoxide's way to `PRAGMA synchronous = NORMAL`. A commit then reaches the operating
    // system, which outlives a killed process, without waiting for the disk.
    database.disable_bulk_loading()?;
    Ok(database)
}

/// Gives a client for one table, and creates the table if it is new.
pub(crate) fn table(database: &Database, name: &'static str, probe: &Probe) -> dynoxide::Result<DynamoDb> {
    if database.get_table_metadata(name)?.is_none() {
        let definition = json!({
            "TableName": name,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
            "AttributeDefinitions": [
                {"AttributeName": "pk", "AttributeType": "S"},
                {"AttributeName": "sk", "AttributeType": "S"},
            ],
        });
        database.create_table(parse(&definition.to_string())?)?;
    }
    if database.get_table_metadata(name)?.is_some_and(|table| !table.ttl_enabled) {
        let ttl = json!({"TableName": name, "TimeToLiveSpecification": {"AttributeName": "expires", "Enabled": true}});
        database.update_time_to_live(parse(&ttl.to_string())?)?;
    }

    let connector =
        SharedHttpConnector::new(InProcess { database: database.clone(), name, probe: probe.clone() });
    // With no network between the two, there is nothing to sign, label, resolve, time out or retry.
    // An injected fault therefore stands for a call whose every attempt failed.
    let config = aws_sdk_dynamodb::Config::builder()
        .behavior_version_latest()
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .endpoint_resolver(Direct)
        .auth_scheme_resolver(Direct)
        .interceptor(Direct)
        .identity_cache(IdentityCache::no_cache())
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    Ok(DynamoDb { client: aws_sdk_dynamodb::Client::from_conf(config.build()), name: name.into() })
}

#[derive(Debug)]
struct Direct;

impl ResolveEndpoint for Direct {
    fn resolve_endpoint<'a>(&'a self, _: &'a endpoint::Params) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(Endpoint::builder().url(Cow::Borrowed("http://127.0.0.1")).build()))
    }
}

impl auth::ResolveAuthScheme for Direct {
    fn resolve_auth_scheme<'a>(
        &'a self,
        _: &'a auth::Params,
        _: &'a ConfigBag,
        _: &'a RuntimeComponents,
    ) -> AuthSchemeOptionsFuture<'a> {
        AuthSchemeOptionsFuture::ready(Ok(vec![AuthSchemeOption::from(AuthSchemeId::new("noAuth"))]))
    }
}

#[aws_smithy_runtime_api::client::interceptors::dyn_dispatch_hint]
impl Intercept for Direct {
    fn name(&self) -> &'static str {
        "Direct"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        const WHY: &str = "its header is for AWS";
        (config.interceptor_state())
            .store_put(disable_interceptor::<InvocationIdInterceptor>(WHY))
            .store_put(disable_interceptor::<RequestInfoInterceptor>(WHY))
            .store_put(disable_interceptor::<ServiceClockSkewInterceptor>(WHY))
            .store_put(disable_interceptor::<UserAgentInterceptor>(WHY));
        Ok(())
    }
}

#[derive(Debug)]
struct SweepClock(Clock);

impl dynoxide::storage_backend::Clock for SweepClock {
    fn now_unix_secs(&self) -> u64 {
        self.0.now().as_secs()
    }

    fn now_unix_secs_f64(&self) -> f64 {
        Duration::from_millis(self.0.now().0).as_secs_f64()
    }
}

#[derive(Clone)]
struct InProcess {
    database: Database,
    name: &'static str,
    probe: Probe,
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl HttpConnector for InProcess {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let this = self.clone();
        HttpConnectorFuture::new(async move {
            this.answer(&request).await.map_err(|e| ConnectorError::io(e.into()))
        })
    }
}

impl InProcess {
    async fn answer(&self, request: &HttpRequest) -> Result<HttpResponse, PortError> {
        let target = request.headers().get("x-amz-target").and_then(|target| target.rsplit('.').next());
        let &(operation, execute) =
            OPERATIONS.iter().find(|(name, _)| Some(*name) == target).ok_or_else(|| {
                PortError::bug("DynamoDB", format!("the local database does not serve {target:?}"))
            })?;
        let payload = str::from_utf8(request.body().bytes().unwrap_or_default()).unwrap_or_default();

        let judged =
            self.probe.judge(&Call { service: Service::DynamoDb, operation, resource: self.name, payload });
        // On AWS a runner tidies up on one machine while its reply is posted from another. Here they share a
        // thread, so a batch, which is how it tidies, lets all other work that is ready go first.
        if operation == "BatchWriteItem" {
            tokio::task::yield_now().await;
        }
        let outcome = judged.run(async { Ok(execute(self, payload)) }).await?;
        let (status, body) =
            outcome.map_or_else(|error| (error.status_code(), error.to_json()), |body| (200, body));
        Ok(HttpResponse::new(
            status.try_into().map_err(|error| PortError::outage(operation, error))?,
            body.into(),
        ))
    }

    fn transact(
        &self,
        mut request: TransactWriteItemsRequest,
    ) -> dynoxide::Result<TransactWriteItemsResponse> {
        // The token only serves the SDK's retries, which are off, and dynoxide would keep every one
        // for ten minutes and walk through them all on each call.
        request.client_request_token = None;
        self.database.transact_write_items(request)
    }

    /// Most partitions fit one page, and then take one call, as on AWS.
    fn query(&self, mut request: query::QueryRequest) -> dynoxide::Result<query::QueryResponse> {
        request.limit = request.limit.or(request.exclusive_start_key.as_ref().and(Some(PAGE_ITEMS)));
        self.database.query(request)
    }

    fn scan(&self, mut request: scan::ScanRequest) -> dynoxide::Result<scan::ScanResponse> {
        request.limit = request.limit.or(Some(PAGE_ITEMS));
        self.database.scan(request)
    }

    fn bill(&self, access: Access, consumed: impl IntoIterator<Item = ConsumedCapacity>) {
        let units = consumed.into_iter().map(|table| table.capacity_units).sum();
        match access {
            Access::Read => self.probe.add_units(units, 0.0),
            Access::Write => self.probe.add_units(0.0, units),
        }
    }
}

enum Access {
    Read,
    Write,
}

type Execute = fn(&InProcess, &str) -> dynoxide::Result<String>;

/// Every operation has request and response types of its own, with the same two capacity fields.
macro_rules! operation {
    ($name:literal, $access:ident, $request:ty, $($method:ident).+ $(, $flatten:ident)?) => {
        ($name, |server, payload| {
            let mut request: $request = parse(payload)?;
            request.return_consumed_capacity = Some("TOTAL".into());
            let mut response = server.$($method).+(request)?;
            server.bill(Access::$access, response.consumed_capacity.take().into_iter()$(.$flatten())?);
            serde_json::to_string(&response).map_err(|error| DynoxideError::InternalServerError(error.to_string()))
        })
    };
}

const OPERATIONS: [(&str, Execute); 10] = [
    operation!("GetItem", Read, get_item::GetItemRequest, database.get_item),
    operation!("Query", Read, query::QueryRequest, query),
    operation!("Scan", Read, scan::ScanRequest, scan),
    operation!("PutItem", Write, put_item::PutItemRequest, database.put_item),
    operation!("UpdateItem", Write, update_item::UpdateItemRequest, database.update_item),
    operation!("DeleteItem", Write, delete_item::DeleteItemRequest, database.delete_item),
    operation!("BatchGetItem", Read, BatchGetItemRequest, database.batch_get_item, flatten),
    operation!("BatchWriteItem", Write, BatchWriteItemRequest, database.batch_write_item, flatten),
    operation!("TransactGetItems", Read, TransactGetItemsRequest, database.transact_get_items, flatten),
    operation!("TransactWriteItems", Write, TransactWriteItemsRequest, transact, flatten),
];

fn parse<T: DeserializeOwned>(json: &str) -> dynoxide::Result<T> {
    serde_json::from_str(json).map_err(|error| DynoxideError::ValidationException(error.to_string()))
}
