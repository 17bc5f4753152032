//! Why a request failed, in words that are safe to show.
//!
//! The messages of `object_store` quote the URL and the server's answer, and either may hold a signature
//! or a key. So the client notes each answer's status, and messages are made from that.

use std::io;
use std::sync::{Arc, Mutex};

use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use wavelith_core::{Error, error};

use crate::source::lock;

/// How far the latest try of a request came.
#[derive(Clone, Default)]
enum Step {
    #[default]
    Unsent,
    Sent,
    Answered {
        status: StatusCode,
        len: Option<u64>,
        region: Option<String>,
    },
}

/// Travels with a request through its retries.
#[derive(Clone, Default)]
pub(super) struct Trace(Arc<Mutex<Step>>);

impl Trace {
    pub fn extensions(&self) -> http::Extensions {
        let mut extensions = http::Extensions::new();
        extensions.insert(self.clone());
        extensions
    }

    /// The length of the file, if the server answered with all of it.
    pub fn whole_len(&self) -> Option<u64> {
        if let Step::Answered { status: StatusCode::OK, len, .. } = *lock(&self.0) { len } else { None }
    }

    pub fn is_out_of_range(&self) -> bool {
        matches!(*lock(&self.0), Step::Answered { status: StatusCode::RANGE_NOT_SATISFIABLE, .. })
    }

    /// `if_ok` is the message for a request that failed although its status was 200.
    pub fn explain(&self, error: &object_store::Error, if_ok: &str) -> Error {
        let broken = causes(error).find_map(|cause| cause.downcast_ref::<HttpError>()).map(broken_connection);
        match (lock(&self.0).clone(), broken) {
            (Step::Unsent, broken) => {
                let cause = broken.map_or(String::new(), |cause| format!(" ({cause})"));
                let advice = "give them, or the storage option anon=true for a public bucket";
                error!(Io, "cannot get credentials{cause}: {advice}").with_raw_os_error(libc::EACCES)
            }
            (_, Some(broken)) => broken,
            (Step::Answered { status: StatusCode::OK, .. }, None) => error!(Io, "{if_ok}"),
            (Step::Answered { status, region, .. }, None) => refusal(status, region),
            (Step::Sent, None) => {
                error!(Io, "the server did not answer").with_raw_os_error(libc::ECONNABORTED)
            }
        }
    }
}

fn causes<'e>(
    error: &'e (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'e (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

fn broken_connection(error: &HttpError) -> Error {
    if error.kind() == HttpErrorKind::Timeout {
        return error!(Io, "the server did not answer in time").with_raw_os_error(libc::ETIMEDOUT);
    }
    let code = causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    // Any other code becomes one that Python counts as a `ConnectionError`.
    let code = code.filter(|code| [libc::EMFILE, libc::ENFILE, libc::ECONNREFUSED].contains(code));
    let cause = causes(error).last().unwrap_or(error);
    error!(Io, "the connection failed: {cause}").with_raw_os_error(code.unwrap_or(libc::ECONNABORTED))
}

fn refusal(status: StatusCode, region: Option<String>) -> Error {
    let answered = error!(Io, "the server answered {status}");
    match (status.as_u16(), region) {
        (206, _) => error!(
            Io,
            "the server's answer does not describe the range that was asked for, or lacks a valid length or date"
        ),
        (301 | 400, Some(region)) => {
            error!(Io, "{answered}: the bucket is in {region}, so give that as the storage option region")
        }
        (401 | 403, _) => answered.with_raw_os_error(libc::EACCES),
        (404 | 410, _) => answered.with_raw_os_error(libc::ENOENT),
        (408 | 429 | 500.., _) => error!(Io, "{answered} to every try").with_raw_os_error(libc::ECONNABORTED),
        _ => answered,
    }
}

/// Makes clients that fill in the [`Trace`] of a request.
#[derive(Debug)]
pub(super) struct TracingConnector;

impl HttpConnector for TracingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // This fails if the program has chosen a provider already, which then serves.
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(HttpClient::new(TracingClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct TracingClient(HttpClient);

#[async_trait::async_trait]
impl HttpService for TracingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let trace = request.extensions().get::<Trace>().cloned().unwrap_or_default();
        *lock(&trace.0) = Step::Sent;
        let mut response = self.0.execute(request).await?;
        // `object_store` refuses a file name that is not ASCII, and nothing here needs one.
        response.headers_mut().remove(CONTENT_DISPOSITION);
        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        *lock(&trace.0) = Step::Answered {
            status: response.status(),
            len: header(CONTENT_LENGTH.as_str()).and_then(|len| len.parse().ok()),
            region: header("x-amz-bucket-region").map(str::to_owned),
        };
        Ok(response)
    }
}
