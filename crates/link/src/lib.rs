//! TLS on every link: a cluster's own certificate authority, and the clients and servers that
//! rest on it.

mod authority;
mod dial;
mod secret;
mod serve;
mod tls;

pub use authority::{Authority, Identity};
pub use dial::{Greeting, SSL_REQUEST, call, call_neighbour, get, greet_postgres, tcp, tune};
pub use rustls::{ClientConfig, ServerConfig};
pub use secret::{Secret, digest, random_bytes, random_u64};
pub use serve::{Reply, listen_everywhere, reply, serve_https};
pub use tls::{client_config, server_config};
