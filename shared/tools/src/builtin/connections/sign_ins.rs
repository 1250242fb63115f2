//! People's sign-ins as an operator sees them. The tokens stay sealed.

use threadline_ports::{PortError, Table};
use threadline_protocol::{Principal, RequestId, SessionId};

use super::{account, sign_in};

pub struct SignIns(pub Table);

impl SignIns {
    /// How many connections the person has signed in to.
    pub async fn count(&self, person: &Principal) -> Result<usize, PortError> {
        account::count(&self.0, person).await
    }

    /// Deletes the person's tokens. The services that issued them are not told.
    pub async fn forget(&self, person: &Principal) -> Result<(), PortError> {
        self.0.delete_partition(&account::partition(person)).await
    }

    /// Ends the link of a root session's request, which could otherwise still connect an account.
    pub async fn revoke_link(&self, session: &SessionId, request: &RequestId) -> Result<(), PortError> {
        sign_in::revoke(&self.0, session, request).await
    }
}
