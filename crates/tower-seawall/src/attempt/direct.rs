//! Sending an attempt to the replica that its gate has chosen.

use super::{Gate, Permit};
#[cfg(feature = "balance")]
use crate::{
    Error,
    attempt::ServiceType,
    protocol::Inspect,
    replica::{Replica, RestoreReplica},
};

#[cfg(feature = "balance")]
impl<G: Gate> Permit<G> {
    #[inline(always)]
    fn replica(&self) -> Option<&Replica> {
        self.gate.as_ref()?.replica(self.ticket.as_ref()?)
    }

    /// Points the request at the replica, for a service of type `S`.
    #[inline(always)]
    pub(super) fn direct<S, Req>(
        &self,
        request: &mut Req,
        protocol: &impl Inspect<Req>,
    ) -> Result<(), Error> {
        let Some(replica) = self.replica() else { return Ok(()) };
        let service = ServiceType::of::<S>();
        let has_own_client = service.leads_to_connect();
        // A channel goes to its own host, whatever the request says.
        if !has_own_client && service.innermost().is_channel() {
            return Err(Error::refused(Replica::NEEDS_CONNECT, None));
        }
        protocol.direct(request, replica, has_own_client).map_err(|why| Error::refused(why, None))
    }
}

impl<G: Gate> Permit<G> {
    /// Runs `work`. If it `may_connect`, a `Connect` that it calls is told of the replica.
    #[inline(always)]
    #[cfg_attr(not(feature = "balance"), expect(unused_variables))]
    pub(super) fn with_replica<T>(&self, may_connect: bool, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "balance")]
        if may_connect && let Some(replica) = self.replica() {
            let _replica = RestoreReplica::replace(Some(replica.share()));
            return work();
        }
        work()
    }
}
