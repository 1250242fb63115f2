//! A browser's OAuth hops, handed to the function that owns the token.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, COOKIE, LOCATION, REFERRER_POLICY, SET_COOKIE};
use http::{Request, Response};
use serde_json::json;
use threadline_aws::PortError;
use threadline_protocol::wire::DecodeError;
use threadline_slack::seam::{Call, Page};

use crate::refusal::Refusal;
use crate::router::{Handled, Ingress};

impl Ingress {
    pub(crate) async fn install(&self, endpoint: &str, request: &Request<Bytes>) -> Result<Handled, Refusal> {
        self.ports.delivery.as_ref().ok_or(Refusal::NotFound)?;
        let cookies: Vec<_> =
            request.headers().get_all(COOKIE).iter().filter_map(|it| it.to_str().ok()).collect();
        let call = Call::OAuth {
            endpoint: endpoint.to_owned(),
            query: request.uri().query().unwrap_or_default().to_owned(),
            cookie: (!cookies.is_empty()).then(|| cookies.join("; ")),
        };
        Ok(show(self.ask_delivery(&call).await?)?)
    }

    pub(crate) async fn sign_in(&self, request: &Request<Bytes>) -> Result<Handled, Refusal> {
        let turn = self.ports.turn.as_ref().ok_or(Refusal::NotFound)?;
        let call = json!({ "oauth_connection": request.uri().query().unwrap_or_default() });
        let page = serde_json::from_slice(&turn.invoke(call.to_string()).await?);
        Ok(show(page.map_err(|error| PortError::from(DecodeError::from(error)))?)?)
    }
}

/// The address holds a one-time code, so it is neither cached nor passed on.
fn show(page: Page) -> Result<Handled, PortError> {
    let mut response = Response::builder()
        .status(page.status)
        .header(CACHE_CONTROL, "no-store")
        .header(REFERRER_POLICY, "no-referrer");
    for (name, value) in [(LOCATION, page.location), (SET_COOKIE, page.set_cookie)] {
        if let Some(value) = value {
            response = response.header(name, value);
        }
    }
    let response = response.body(page.text).map_err(|error| PortError::new("show a page", error))?;
    Ok(Handled { response, ..Handled::empty("an OAuth hop") })
}
