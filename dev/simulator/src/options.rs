//! What is fixed when a simulator starts.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

/// What is fixed when a simulator starts.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where the simulator's router is reached, without a final slash. It goes into the upload,
    /// download, response and socket URLs. `serve` fills it in.
    pub base_url: String,
    /// With an epoch, time starts there and follows tokio's clock. Otherwise it is the wall clock.
    pub epoch: Option<SystemTime>,
    /// With a seed, secrets and random faults repeat from run to run. Otherwise secrets are random.
    pub seed: Option<u64>,
    /// Where Slack's messages and files are kept across restarts.
    pub data_dir: Option<PathBuf>,
    /// The default app's signing secret (Telegram: the webhook secret), instead of a generated one.
    pub signing_secret: Option<String>,
    /// The default bot's token, instead of a generated one.
    pub bot_token: Option<String>,
    /// How many of the latest calls the log keeps.
    pub log_limit_calls: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            base_url: "http://127.0.0.1".to_owned(),
            epoch: None,
            seed: None,
            data_dir: None,
            signing_secret: None,
            bot_token: None,
            log_limit_calls: 100_000,
        }
    }
}

impl Options {
    /// A repeatable run on tokio's clock, starting at Unix time 1,800,000,000.
    pub fn deterministic(seed: u64) -> Self {
        let epoch = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        Self { epoch: Some(epoch), seed: Some(seed), ..Self::default() }
    }
}

/// Mints tokens, codes and other values that must not be guessed.
pub(crate) struct Secrets {
    key: hmac::Key,
    minted: u64,
}

impl Secrets {
    pub(crate) fn new(seed: Option<u64>) -> Self {
        let mut material = [0; 32];
        match seed {
            Some(seed) => material[..8].copy_from_slice(&seed.to_le_bytes()),
            None => SystemRandom::new().fill(&mut material).expect("the system has a random source"),
        }
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &material), minted: 0 }
    }

    pub(crate) fn mint(&mut self, prefix: &str) -> String {
        self.minted += 1;
        let tag = hmac::sign(&self.key, &self.minted.to_le_bytes());
        format!("{prefix}{}", hex::encode(&tag.as_ref()[..16]))
    }
}
