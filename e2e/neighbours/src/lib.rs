//! Stand-ins for the programs that rewrite pods: meshes, a secrets agent, an image mirror.
//!
//! They are not Istio, Linkerd or Vault. They do to a pod what those are documented to do, through
//! a real admission webhook and real iptables rules, and share no code or table with pgkeel.

pub mod cloud_sql;
pub mod control;
mod http;
pub mod inject;
pub mod proxy;
pub mod sidecars;

/// Opens every connection between two proxies. It stands in for mutual TLS.
pub const HANDSHAKE: &[u8] = b"MESH/1\n";
