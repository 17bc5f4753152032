//! From a URL, its options and the environment to a store. Files with the same settings share connections.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use percent_encoding::percent_decode_str;
use url::Url;
use wavelith_core::{Error, Result, bail, ensure, error};

use super::failures::TracingConnector;
use crate::source::StorageOptions;

/// A slow transfer may go on for long, but not a silent one.
const DEFAULTS: [(&str, &str); 4] =
    [("connect_timeout", "5s"), ("read_timeout", "20s"), ("timeout", "10m"), ("pool_idle_timeout", "15s")];
const DEFAULT_RETRIES: usize = 6;
/// No retry starts later than this after the first try.
const RETRY_WITHIN: Duration = Duration::from_secs(60);
/// The clients that are kept, each with its idle connections.
const MAX_CLIENTS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Service {
    Http,
    S3,
    Google,
    Azure,
}

impl Service {
    /// The one name that `object_store` has for a setting of several names, if it is a setting.
    fn name_of(self, name: &str) -> Option<String> {
        fn parsed<Key: std::str::FromStr + AsRef<str>>(name: &str) -> Option<String> {
            name.parse::<Key>().ok().map(|key| key.as_ref().to_owned())
        }
        // The short names are those of fsspec.
        match (self, name) {
            (Self::Http, "bearer_token" | "anon") | (_, "retries") => Some(name.to_owned()),
            (Self::Http, _) => parsed::<ClientConfigKey>(name),
            (_, "anon") => self.name_of("skip_signature"),
            (Self::S3, "key") => self.name_of("access_key_id"),
            (Self::S3, "secret") => self.name_of("secret_access_key"),
            (Self::S3, "aws_endpoint_url_s3") => self.name_of("endpoint"),
            (Self::S3, _) => parsed::<AmazonS3ConfigKey>(name),
            (Self::Google, "endpoint" | "endpoint_url") => self.name_of("base_url"),
            (Self::Google, _) => parsed::<GoogleConfigKey>(name),
            (Self::Azure, "endpoint_url") => self.name_of("endpoint"),
            (Self::Azure, _) => parsed::<AzureConfigKey>(name),
        }
    }

    /// The settings in the usual variables. Of two for one setting, the later in the alphabet comes last,
    /// which is the more specific.
    fn environment(self) -> impl Iterator<Item = (String, String)> {
        let prefixes: &[&str] = match self {
            Self::Http => &[],
            Self::S3 => &["AWS_"],
            Self::Google => &["GOOGLE_"],
            Self::Azure => &["AZURE_", "IDENTITY_ENDPOINT"],
        };
        let texts = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let is_own = |(name, value): &(String, String)| {
            !value.is_empty() && prefixes.iter().any(|prefix| name.starts_with(prefix))
        };
        let variables: BTreeMap<_, _> = std::env::vars_os().filter_map(texts).filter(is_own).collect();
        variables
            .into_iter()
            .filter_map(move |(name, value)| Some((self.name_of(&name.to_lowercase())?, value)))
    }
}

fn is_credential(name: &str) -> bool {
    ["key", "secret", "token", "service_account", "credentials"].iter().any(|word| name.contains(word))
}

fn is_endpoint(name: &str) -> bool {
    name.ends_with("endpoint") || name.ends_with("base_url")
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// A URL that requests can be sent to.
fn web_url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
    url.set_fragment(None);
    url.as_str().parse::<http::Uri>().ok().map(|_| url)
}

/// A setting's value as `object_store` takes it, which would panic at some wrong ones.
fn checked(name: &str, value: &str) -> Result<String> {
    let is_document = name.ends_with("service_account_key") || name.ends_with("certificate");
    let is_valid = match name {
        _ if is_endpoint(name) => web_url(value).is_some() && value.parse::<http::Uri>().is_ok(),
        _ if name.ends_with("region") || name.ends_with("account_name") => is_name(value),
        "retries" => value.parse::<usize>().is_ok(),
        _ => is_document || !value.contains(char::is_control),
    };
    ensure!(is_valid, InvalidArgument, "the value of the storage option {name} is not valid");
    Ok(match value.parse::<f64>() {
        Ok(seconds) if name.ends_with("timeout") => format!("{}ms", (seconds * 1e3).round()),
        _ => value.to_owned(),
    })
}

/// All that tells one client from another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Config {
    service: Service,
    bucket: String,
    settings: BTreeMap<String, String>,
    /// The value of that header, for HTTP.
    authorization: Option<String>,
    retries: usize,
}

impl Config {
    fn new(service: Service, bucket: &str, options: &StorageOptions) -> Result<Self> {
        let mut given = Vec::new();
        for (name, value) in &options.0 {
            let Some(known) = service.name_of(name) else {
                bail!(InvalidArgument, "there is no storage option {name:?} for this kind of URL")
            };
            given.push((known, value.clone()));
        }
        // The environment's session token, say, would spoil a key that is given.
        let has_credentials = given.iter().any(|(name, _)| is_credential(name));
        let environment = service.environment().filter(|(name, _)| !(has_credentials && is_credential(name)));
        let defaults = DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut settings: BTreeMap<_, _> = defaults.into_iter().chain(environment).chain(given).collect();
        for (name, value) in &mut settings {
            *value = checked(name, value)?;
        }
        if settings.iter().any(|(name, value)| is_endpoint(name) && value.starts_with("http:")) {
            settings.entry("allow_http".into()).or_insert("true".into());
        }
        let retries =
            settings.remove("retries").and_then(|count| count.parse().ok()).unwrap_or(DEFAULT_RETRIES);
        Ok(Self { service, bucket: bucket.to_owned(), settings, authorization: None, retries })
    }

    fn retry(&self) -> RetryConfig {
        RetryConfig {
            backoff: BackoffConfig::default(),
            max_retries: self.retries,
            retry_timeout: RETRY_WITHIN,
        }
    }

    fn connect(&self) -> object_store::Result<Client> {
        macro_rules! configured {
            ($builder:expr) => {
                self.settings.iter().try_fold($builder, |builder, (name, value)| {
                    object_store::Result::<_>::Ok(builder.with_config(name.parse()?, value))
                })?
            };
        }
        macro_rules! bucket {
            ($builder:ident . $with_bucket:ident) => {{
                let builder =
                    configured!($builder::new()).$with_bucket(&self.bucket).with_retry(self.retry());
                Client::Bucket(Arc::new(builder.with_http_connector(TracingConnector).build()?))
            }};
        }
        Ok(match self.service {
            Service::S3 => bucket!(AmazonS3Builder.with_bucket_name),
            Service::Google => bucket!(GoogleCloudStorageBuilder.with_bucket_name),
            Service::Azure => bucket!(MicrosoftAzureBuilder.with_container_name),
            Service::Http => {
                let authorization =
                    self.authorization.as_ref().and_then(|text| HeaderValue::from_str(text).ok());
                let headers = HeaderMap::from_iter(authorization.map(|value| (AUTHORIZATION, value)));
                let options = configured!(ClientOptions::new()).with_default_headers(headers);
                Client::Web(Shared(TracingConnector.connect(&options)?))
            }
        })
    }

    /// The message may quote a setting.
    fn explain(&self, error: &object_store::Error) -> Error {
        let is_secret = |name: &str| is_credential(name) || name.starts_with("proxy");
        let secrets = self.settings.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        let message =
            secrets.fold(error.to_string(), |text, (name, value)| text.replace(value, &format!("<{name}>")));
        error!(InvalidArgument, "the storage options do not work: {}", message.replace('\n', " "))
    }
}

/// Where an object is, and how to reach it.
pub(super) struct Address {
    config: Config,
    /// Set for HTTP, where it is sent as it is and the key is empty.
    url: Option<Url>,
    pub key: object_store::path::Path,
}

impl Address {
    pub fn new(url: &Path, options: &StorageOptions) -> Result<Self> {
        let invalid = || error!(InvalidArgument, "the URL is not valid");
        let text = url.to_str().ok_or_else(invalid)?;
        let (scheme, rest) = text.split_once("://").ok_or_else(invalid)?;
        let service = match scheme.to_ascii_lowercase().as_str() {
            "s3" => Service::S3,
            "gs" => Service::Google,
            "az" => Service::Azure,
            _ => return Self::on_web(web_url(text).ok_or_else(invalid)?, options),
        };
        // As in the stores' own tools, a key is written as it is, without escapes.
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(is_name(bucket), InvalidArgument, "the URL does not start with the name of a bucket");
        let key = object_store::path::Path::parse(key).map_err(|_| invalid())?;
        Ok(Self { config: Config::new(service, bucket, options)?, url: None, key })
    }

    /// The address of a file in the same folder. A query is kept, since it may sign the whole folder.
    pub fn sibling(&self, name: &str) -> Option<Self> {
        let (mut url, mut key) = (self.url.clone(), self.key.clone());
        if let Some(url) = &mut url {
            url.path_segments_mut().ok()?.pop().push(name);
            web_url(url.as_str())?;
        } else {
            let folder = key.as_ref().strip_suffix(key.filename()?)?;
            key = object_store::path::Path::parse(format!("{folder}{name}")).ok()?;
        }
        Some(Self { config: self.config.clone(), url, key })
    }

    pub fn retry(&self) -> RetryConfig {
        self.config.retry()
    }

    fn on_web(mut url: Url, options: &StorageOptions) -> Result<Self> {
        let mut config = Config::new(Service::Http, "", options)?;
        config.settings.remove("anon");
        config.settings.entry("allow_http".into()).or_insert((url.scheme() == "http").to_string());
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let basic =
            || format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>()));
        let bearer = config.settings.remove("bearer_token").map(|token| format!("Bearer {token}"));
        config.authorization = bearer.or_else(|| (login != ":").then(basic));
        // These fail only for a URL without a host.
        let _ = url.set_username("").and(url.set_password(None));
        Ok(Self { config, url: Some(url), key: object_store::path::Path::default() })
    }
}

/// Gives every store the same client.
#[derive(Clone, Debug)]
struct Shared(HttpClient);

impl HttpConnector for Shared {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

pub(super) trait Bucket: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Bucket for T {}

enum Client {
    Bucket(Arc<dyn Bucket>),
    Web(Shared),
}

/// The clients of one process.
#[derive(Default)]
pub(super) struct Stores(HashMap<Config, Client>);

impl Stores {
    fn client(&mut self, config: &Config) -> Result<&Client> {
        if !self.0.contains_key(config) {
            if self.0.len() == MAX_CLIENTS {
                self.0.clear();
            }
            self.0.insert(config.clone(), config.connect().map_err(|error| config.explain(&error))?);
        }
        Ok(&self.0[config])
    }

    pub fn bucket(&mut self, address: &Address) -> Result<Arc<dyn Bucket>> {
        match self.client(&address.config)? {
            Client::Bucket(bucket) => Ok(bucket.clone()),
            Client::Web(_) => bail!(InvalidArgument, "a web server does not list its files"),
        }
    }

    pub fn store(&mut self, Address { config, url, .. }: &Address) -> Result<Arc<dyn ObjectStore>> {
        match self.client(config)? {
            Client::Bucket(store) => Ok(store.clone()),
            Client::Web(client) => {
                let builder = HttpBuilder::new().with_url(url.as_ref().map_or("", Url::as_str));
                let store = builder.with_retry(config.retry()).with_http_connector(client.clone()).build();
                Ok(Arc::new(store.map_err(|_| error!(InvalidArgument, "the URL is not valid"))?))
            }
        }
    }
}
