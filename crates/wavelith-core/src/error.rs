//! The one error type of the decoders.

use std::num::{NonZeroU16, NonZeroU32};

/// The result of a decoding call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes are in no format that Wavelith reads.
    UnknownFormat,
    /// The data ends early, or a part of it is missing.
    Truncated,
    /// The data breaks the rules of its format.
    Corrupt,
    /// The data is valid but uses a feature that Wavelith lacks.
    Unsupported,
    /// The request passes a stated limit.
    LimitExceeded,
    /// An argument is wrong, or does not fit the image.
    InvalidArgument,
    /// The host or the device has too little memory.
    OutOfMemory,
    /// Reading or writing a file failed.
    Io,
    /// The GPU or its driver is missing or has failed.
    Device,
}

impl ErrorKind {
    /// The name that Python's `DecodeError.kind` has, such as `limit_exceeded`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::UnknownFormat => "unknown_format",
            Self::Truncated => "truncated",
            Self::Corrupt => "corrupt",
            Self::Unsupported => "unsupported",
            Self::LimitExceeded => "limit_exceeded",
            Self::InvalidArgument => "invalid_argument",
            Self::OutOfMemory => "out_of_memory",
            Self::Io => "io",
            Self::Device => "device",
        }
    }
}

/// A failure, with a message of one line that names its cause. The wording may change between releases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    os_error: Option<NonZeroU16>,
    /// The item's index plus one.
    item: Option<NonZeroU32>,
    message: Box<str>,
}

// The numbers above are narrow, so that they do not enlarge the `Result`s of the parsers.
const _: () = assert!(size_of::<Error>() == size_of::<Box<str>>() + 8);

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.index() {
            Some(index) => write!(f, "item {index}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl Error {
    /// Makes an error from a lower-case message without a full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self { kind, os_error: None, item: None, message: message.into() }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, without the [`index`](Self::index) that `Display` puts before it.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The operating system's code for the failure, such as `ENOENT`, if it came from there.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.os_error.map(|code| code.get().into())
    }

    /// Gives a failure that has no code of the operating system the one that stands for the same cause.
    #[doc(hidden)]
    #[must_use]
    pub fn with_raw_os_error(self, code: i32) -> Self {
        Self { os_error: u16::try_from(code).ok().and_then(NonZeroU16::new), ..self }
    }

    /// Which item is at fault, if this error fails a whole batch because of one.
    pub fn index(&self) -> Option<usize> {
        self.item.map(|item| item.get() as usize - 1)
    }

    pub(crate) fn of_item(&self, index: usize) -> Self {
        Self { item: u32::try_from(index + 1).ok().and_then(NonZeroU32::new), ..self.clone() }
    }

    /// Puts the place of the failure, such as `tile 3`, before the message.
    #[cold]
    #[must_use]
    pub fn context(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message).into(), ..self }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::UnexpectedEof => ErrorKind::Truncated,
            std::io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error.to_string()).with_raw_os_error(error.raw_os_error().unwrap_or(0))
    }
}

#[cfg(feature = "cuda")]
impl From<wavelith_cuda::CudaError> for Error {
    fn from(error: wavelith_cuda::CudaError) -> Self {
        let kind = match error {
            _ if error.is_out_of_memory() => ErrorKind::OutOfMemory,
            wavelith_cuda::CudaError::InvalidArgument(_) => ErrorKind::InvalidArgument,
            wavelith_cuda::CudaError::NoDriver { .. } => {
                return Self::new(ErrorKind::Device, format!("{error}; the device `cpu` needs none"));
            }
            _ => ErrorKind::Device,
        };
        Self::new(kind, error.to_string())
    }
}

/// Makes an [`Error`] from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`], made as by [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`], made as by [`error!`], unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}
