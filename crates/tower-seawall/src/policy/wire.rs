//! HTTP and gRPC as the forms of a policy.

use std::{borrow::Cow, sync::Arc};

use super::{Form, FormRequest, FormResponse, measure::Family, settings::Tuning};
use crate::{
    Http,
    http::{Defaults, HttpResponse, Options, RepeatableRequest},
    timeout::Upload,
};

/// A request extension that names this request's policy, whatever its route.
///
/// ```
/// use tower_seawall::policy::UsePolicy;
///
/// let export = http::Request::get("/crm/7").extension(UsePolicy("slow".into())).body(());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsePolicy(pub Cow<'static, str>);

fn tune<T: Defaults>(
    options: &Options<T>,
    tuning: &Tuning,
    idempotent: Option<bool>,
) -> Options<T> {
    if *tuning == Tuning::default() && idempotent.is_none() {
        return options.clone();
    }
    options.clone().edit(|values| {
        values.retry_server_errors |= tuning.server_errors;
        values.replay_limit = tuning.replay_limit.unwrap_or(values.replay_limit);
        values.route_idempotent = idempotent;
    })
}

impl Form for Http {
    const FAMILY: Family = Family::Http;

    fn tuned(&self, tuning: &Tuning, idempotent: Option<bool>) -> Self {
        let http = Self(tune(&self.0, tuning, idempotent));
        let statuses = tuning.unprocessed.iter().filter_map(|&status| status.try_into().ok());
        let http = if tuning.unprocessed.is_empty() { http } else { http.unprocessed(statuses) };
        if tuning.idempotency_key { http.honours_idempotency_key() } else { http }
    }

    fn replay_bytes(&self) -> usize {
        self.0.replay_limit
    }
}

impl<Res: HttpResponse> FormResponse<Res> for Http {
    fn status(response: &Res) -> Option<u16> {
        Some(response.status().as_u16())
    }
}

#[cfg(feature = "grpc")]
impl Form for crate::Grpc {
    const FAMILY: Family = Family::Grpc;

    fn tuned(&self, tuning: &Tuning, idempotent: Option<bool>) -> Self {
        Self(tune(&self.0, tuning, idempotent))
    }

    fn replay_bytes(&self) -> usize {
        self.0.replay_limit
    }
}

#[cfg(feature = "grpc")]
impl<Res: HttpResponse> FormResponse<Res> for crate::Grpc {
    fn status(response: &Res) -> Option<u16> {
        crate::grpc::Code::read(response.headers()).map(|code| code.0)
    }
}

macro_rules! takes_http_requests {
    ($protocol:ty) => {
        #[diagnostic::do_not_recommend]
        impl<Req: RepeatableRequest> FormRequest<Req> for $protocol {
            fn method_and_path(request: &Req) -> Option<(&str, &str)> {
                Some((request.method().as_str(), request.path()))
            }

            fn named_policy(request: &Req) -> Option<&str> {
                request.extensions()?.get().map(|UsePolicy(name)| &**name)
            }

            fn host(request: &Req) -> Option<(&str, Option<u16>)> {
                request.authority()
            }

            fn watch_upload(request: &mut Req, upload: impl FnOnce() -> Arc<Upload>) -> usize {
                request.watch_upload(upload)
            }
        }
    };
}

takes_http_requests!(Http);
#[cfg(feature = "grpc")]
takes_http_requests!(crate::Grpc);
