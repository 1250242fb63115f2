use bytes::Bytes;
use http::Request;
use secrecy::ExposeSecret;
use serde_json::Value;
use threadline_protocol::{Intake, digest};
use threadline_telegram::{SECRET_HEADER, Update, UpdateKind, is_authentic};

use crate::refusal::Refusal;
use crate::router::{Handled, Ingress, header};

impl Ingress {
    pub(crate) async fn telegram(&self, request: &Request<Bytes>) -> Result<Handled, Refusal> {
        let secret = self.secret("TELEGRAM_WEBHOOK_SECRET".to_owned()).await?;
        if !is_authentic(secret.expose_secret(), header(request, SECRET_HEADER).as_bytes()) {
            return Err(Refusal::BadSecretToken);
        }
        let malformed = || Refusal::Malformed("the body is not a JSON object with an update_id".to_owned());
        let json: Value = threadline_protocol::json::read(request.body()).map_err(|_| malformed())?;
        let update = Update::read(&json).ok_or_else(malformed)?;
        if update.kind == UpdateKind::Other {
            return Ok(Handled::empty("a kind of update that is not used"));
        }
        let dedup = digest(&["telegram", &update.id.to_string()]);
        let group = update.address().map_or_else(|| dedup.clone(), |address| address.session().group());
        let at = self.ports.clock.now();
        Ok(self
            .enqueue((group, dedup), &json, |trace, update| Intake::Telegram { trace, at, update })
            .await?)
    }
}
