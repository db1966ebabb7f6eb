//! TLS on every link: a cluster's own certificate authority, and the clients that trust it.

mod authority;
mod dial;
mod secret;
mod tls;

pub use authority::{Authority, Identity};
pub use dial::{Greeting, SSL_REQUEST, get, greet_postgres, tcp, tune};
pub use rustls::ClientConfig;
pub use secret::{Secret, digest, random_bytes, random_u64};
pub use tls::{client_config, server_config};
