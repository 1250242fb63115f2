//! `THREADLINE_DEV_DELAYS=dynamodb=5,sqs=10` adds so many milliseconds to each call of a service.

use std::collections::BTreeMap;
use std::time::Duration;

use threadline_local_ports::{Probe, Service, Verdict};
use threadline_ports::settings::SettingError;

use crate::Settings;

const DELAYS: &str = "THREADLINE_DEV_DELAYS";

pub(super) fn inject(settings: &Settings, probe: &Probe) -> Result<(), SettingError> {
    let Some(text) = settings.get(DELAYS) else { return Ok(()) };
    let cause = "write milliseconds by service, as dynamodb=5,sqs=10,s3=20,lambda=15,scheduler=30".into();
    let delays = parse(text).ok_or(SettingError::Invalid { name: DELAYS, cause })?;
    probe.set_hook(move |call| Verdict {
        delay_before: delays.get(&call.service).copied().unwrap_or_default(),
        ..Verdict::default()
    });
    Ok(())
}

fn parse(text: &str) -> Option<BTreeMap<Service, Duration>> {
    let delay = |pair: &str| {
        let (service, ms) = pair.split_once('=')?;
        let service = serde_json::from_value(service.trim().to_lowercase().into()).ok()?;
        Some((service, Duration::from_millis(ms.trim().trim_end_matches("ms").parse().ok()?)))
    };
    text.split_terminator(',').map(delay).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_are_read_by_service_and_a_misspelt_one_is_refused() {
        let expected =
            [(Service::DynamoDb, Duration::from_millis(5)), (Service::Sqs, Duration::from_millis(10))];
        assert_eq!(parse("DynamoDB=5, sqs = 10ms,"), Some(expected.into()));
        assert_eq!([parse("dynamo=5"), parse("sqs"), parse("sqs=-1")], [None, None, None]);
    }
}
