//! Sending an attempt to the replica that its gate has chosen.

use super::{Gate, Permit, ServiceType};
use crate::{Error, context::RestoreReplica, protocol::Inspect, replica::Replica};

impl<G: Gate> Permit<G> {
    #[inline(always)]
    fn replica(&self) -> Option<&Replica> {
        self.gate.as_ref()?.replica(self.ticket.as_ref()?)
    }

    /// Points the request at the replica, and tells the `Connect` in `S` of it while the guard lasts.
    #[inline(always)]
    pub(super) fn direct<S, Req>(
        &self,
        request: &mut Req,
        protocol: &impl Inspect<Req>,
    ) -> Result<Option<RestoreReplica>, Error> {
        let Some(replica) = self.replica() else { return Ok(None) };
        let service = ServiceType::of::<S>();
        let has_own_client = service.leads_to_connect();
        // A channel goes to its own host, whatever the request says.
        if !has_own_client && service.innermost().is_channel() {
            return Err(Error::refused(Replica::NEEDS_CONNECT, None));
        }
        protocol
            .direct(request, replica, has_own_client)
            .map_err(|why| Error::refused(why, None))?;
        Ok(has_own_client.then(|| RestoreReplica::replace(Some(replica.share()))))
    }

    /// Tells it again, if `S` is a layer that may call it later, from a queue or for a retry.
    #[inline(always)]
    pub(super) fn enter_replica<S>(&self) -> Option<RestoreReplica> {
        let service = ServiceType::of::<S>();
        let replica = self.replica().filter(|_| service.is_layer() && !service.is_connect())?;
        Some(RestoreReplica::replace(Some(replica.share())))
    }
}
