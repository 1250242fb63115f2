//! The machine port on Lambda MicroVMs. AWS itself suspends an idle machine, resumes it for the next
//! request and ends one that stays unused, so a machine that Threadline loses track of still goes away.

mod api;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use threadline_net::aws::{Aws, AwsError};
use threadline_net::{describe, read_body};
use threadline_ports::settings::{SettingError, base_url};
use threadline_ports::{Clock, MachineId, MachineSpec, Machines, PortError};
use threadline_protocol::Timestamp;

pub use self::api::{Microvm, MicrovmApi};

/// Only requests count as activity, and a long command is asked about far more often than this.
const SUSPEND_AFTER: Duration = Duration::from_secs(5 * 60);
/// A suspended machine costs next to nothing, but counts towards the account's quota of memory.
const END_AFTER_SUSPENDED: Duration = Duration::from_secs(2 * 60 * 60);
/// The most that AWS allows.
const LIFETIME: Duration = Duration::from_secs(8 * 60 * 60);

const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 60);
const TOKEN_MARGIN: Duration = Duration::from_secs(2 * 60);
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
const PATIENCE: Duration = Duration::from_secs(45);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A command can take the server's place, so its answer is not trusted to be small.
const ANSWER_MAX_BYTES: usize = 33 << 20;
const CALL: &str = "call the machine";

pub struct Microvms {
    api: MicrovmApi,
    image_arn: String,
    image_version: String,
    closed_network: Option<String>,
    kms_key: Option<String>,
    clock: Clock,
    patience: Duration,
    doors: Mutex<HashMap<MachineId, Arc<Door>>>,
}

/// Where a machine answers, and the token that lets a request in.
struct Door {
    url: String,
    headers: BTreeMap<String, String>,
    good_until: Timestamp,
}

/// Why a request did not get to the server.
enum Miss {
    Gone,
    /// AWS says that the machine runs, and its server does not answer.
    Deaf,
    NotYet(PortError),
    Failed(PortError),
}

impl Microvms {
    pub const IMAGE_SETTING: &str = "MACHINE_IMAGE_ARN";
    pub const VERSION_SETTING: &str = "MACHINE_IMAGE_VERSION";
    /// The ARN of the connector that leads nowhere.
    pub const CLOSED_NETWORK_SETTING: &str = "MACHINE_CLOSED_NETWORK";
    pub const KEY_SETTING: &str = "MACHINE_KMS_KEY";
    /// Another address for this service alone, under the name that AWS's own clients know.
    pub const ENDPOINT_SETTING: &str = "AWS_ENDPOINT_URL_LAMBDA_MICROVMS";

    /// `None` in a stack that has no image.
    pub fn from_settings(
        aws: &Aws,
        clock: Clock,
        get: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, SettingError> {
        let Some(image_arn) = get(Self::IMAGE_SETTING) else { return Ok(None) };
        let endpoint =
            get(Self::ENDPOINT_SETTING).map(|url| base_url(Self::ENDPOINT_SETTING, &url)).transpose()?;
        Ok(Some(Self {
            api: MicrovmApi(Aws { endpoint: endpoint.or(aws.endpoint.clone()), ..aws.clone() }),
            image_arn,
            image_version: get(Self::VERSION_SETTING).ok_or(SettingError::Missing(Self::VERSION_SETTING))?,
            closed_network: get(Self::CLOSED_NETWORK_SETTING),
            kms_key: get(Self::KEY_SETTING),
            clock,
            patience: PATIENCE,
            doors: Mutex::default(),
        }))
    }

    /// How long one call waits for a machine to boot or resume.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    fn aws_connector(&self, name: &str) -> String {
        let partition = self.image_arn.split(':').nth(1).unwrap_or("aws");
        format!(
            "arn:{partition}:lambda:{}:aws:network-connector:aws-network-connector:{name}",
            self.api.0.region
        )
    }

    /// A machine that has not ended.
    async fn living(&self, id: &MachineId) -> Result<Microvm, Miss> {
        match self.api.get(&id.0).await.map_err(Miss::of("GetMicrovm"))? {
            Some(machine) if machine.has_ended() => {
                tracing::info!(machine = id.0, reason = machine.state_reason, "a machine has ended");
                Err(Miss::Gone)
            }
            machine => machine.ok_or(Miss::Gone),
        }
    }

    async fn door(&self, id: &MachineId) -> Result<Arc<Door>, Miss> {
        let now = self.clock.now();
        let known = self.doors.lock().get(id).filter(|door| door.good_until > now).cloned();
        if let Some(door) = known {
            return Ok(door);
        }
        let (machine, headers) = tokio::join!(self.living(id), self.api.token(&id.0, TOKEN_LIFETIME));
        let machine = machine?;
        let headers = headers.map_err(|error| match error.status() {
            // A machine that is changing state may be refused a token for a moment.
            Some(400 | 404 | 409) => Miss::NotYet(PortError::outage("CreateMicrovmAuthToken", error)),
            _ => Miss::of("CreateMicrovmAuthToken")(error),
        })?;
        // AWS gives a bare host name, where its model promises a URL.
        let scheme = if machine.endpoint.contains("://") { "" } else { "https://" };
        let url = format!("{scheme}{}/call", machine.endpoint.trim_end_matches('/'));
        let door = Arc::new(Door { url, headers, good_until: now + (TOKEN_LIFETIME - TOKEN_MARGIN) });
        let mut doors = self.doors.lock();
        doors.retain(|_, door| door.good_until > now);
        doors.insert(id.clone(), door.clone());
        Ok(door)
    }

    async fn try_call(&self, id: &MachineId, request: Bytes) -> Result<Bytes, Miss> {
        let door = self.door(id).await?;
        let post = self.api.0.http.post(&door.url).header("content-type", "application/octet-stream");
        let post = door.headers.iter().fold(post, |post, (name, value)| post.header(name, value));
        let (status, cause) = match post.timeout(CALL_TIMEOUT).body(request).send().await {
            Ok(response) if response.status().is_success() => {
                match read_body(response, ANSWER_MAX_BYTES).await {
                    Ok(body) if body.cut => {
                        return Err(Miss::Failed(PortError::bug(CALL, "the answer is too large")));
                    }
                    Ok(body) => return Ok(body.bytes),
                    Err(error) => (None, describe(error)),
                }
            }
            Ok(response) => (Some(response.status().as_u16()), format!("it answered {}", response.status())),
            Err(error) if error.is_timeout() && !error.is_connect() => (Some(504), describe(error)),
            Err(error) => (None, describe(error)),
        };
        if status == Some(403) {
            self.doors.lock().remove(id);
        }
        // The proxy's status does not tell a machine that is gone from one that is not up yet.
        let is_running = self.living(id).await?.state == "RUNNING";
        Err(match status {
            Some(502 | 504) if is_running => Miss::Deaf,
            None | Some(403 | 404 | 429 | 500..) => Miss::NotYet(PortError::outage(CALL, cause)),
            Some(_) => Miss::Failed(PortError::bug(CALL, cause)),
        })
    }
}

impl Miss {
    fn of(operation: &'static str) -> impl Fn(AwsError) -> Self {
        move |error| match error.is_transient() {
            true => Self::NotYet(PortError::outage(operation, error)),
            false => Self::Failed(PortError::bug(operation, error)),
        }
    }
}

#[async_trait]
impl Machines for Microvms {
    fn image(&self) -> String {
        format!("{} {}", self.image_arn, self.image_version)
    }

    /// The machine gets no role, and its memory and disk are the image's.
    async fn start(&self, spec: &MachineSpec, token: &str) -> Result<MachineId, PortError> {
        const OPERATION: &str = "RunMicrovm";
        // Naming no connector would open the network.
        let egress = if spec.network {
            Some(self.aws_connector("INTERNET_EGRESS"))
        } else {
            self.closed_network.clone()
        };
        let egress = egress.ok_or_else(|| {
            let setting = Self::CLOSED_NETWORK_SETTING;
            PortError::bug(
                OPERATION,
                format!("{setting} is not set, so the network cannot be closed: deploy again"),
            )
        })?;
        let mut input = json!({
            "clientToken": token,
            "imageIdentifier": self.image_arn,
            "imageVersion": self.image_version,
            "ingressNetworkConnectors": [self.aws_connector("HTTP_INGRESS")],
            "egressNetworkConnectors": [egress],
            "idlePolicy": {
                "maxIdleDurationSeconds": SUSPEND_AFTER.as_secs(),
                "suspendedDurationSeconds": END_AFTER_SUSPENDED.as_secs(),
                "autoResumeEnabled": true,
            },
            "maximumDurationInSeconds": LIFETIME.as_secs(),
            "logging": { "disabled": {} },
        });
        if let Some(key) = &self.kms_key {
            input["kmsKeyIdentifier"] = json!(key);
        }
        match self.api.run(&input).await {
            Ok(machine) => Ok(MachineId(machine.microvm_id)),
            Err(error) if error.code() == Some("ServiceQuotaExceededException") => Err(PortError::bug(
                OPERATION,
                "the account's MicroVMs use all of its quota of memory: raise it in Service Quotas",
            )),
            Err(error) => Err(AwsError::during(OPERATION)(error)),
        }
    }

    async fn call(&self, id: &MachineId, request: Bytes) -> Result<Option<Bytes>, PortError> {
        let (give_up_at, mut pause) = (self.clock.now() + self.patience, FIRST_PAUSE);
        let mut was_always_deaf = true;
        loop {
            let error = match self.try_call(id, request.clone()).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(Miss::Gone) => {
                    self.doors.lock().remove(id);
                    return Ok(None);
                }
                Err(Miss::Failed(error)) => return Err(error),
                Err(Miss::Deaf) => PortError::outage(CALL, "its server does not answer"),
                Err(Miss::NotYet(error)) => {
                    was_always_deaf = false;
                    error
                }
            };
            if self.clock.now() < give_up_at {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            } else if was_always_deaf {
                // Otherwise a dead server would keep its workspace from a new machine for hours.
                tracing::warn!(machine = id.0, "ending a machine whose server does not answer");
                return self.end(id).await.map(|()| None);
            } else {
                return Err(error);
            }
        }
    }

    async fn end(&self, id: &MachineId) -> Result<(), PortError> {
        const OPERATION: &str = "TerminateMicrovm";
        self.doors.lock().remove(id);
        self.api.terminate(&id.0).await.map_err(|error| match error.code() {
            // It is between two states.
            Some("ConflictException") => PortError::outage(OPERATION, error),
            _ => AwsError::during(OPERATION)(error),
        })
    }
}
