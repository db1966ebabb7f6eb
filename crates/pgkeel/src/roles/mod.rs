//! What the binary is in a pod, or as a process of `dev up`. Each file sets one role up from its
//! flags and signals; the role itself is in its own crate.

pub mod agent;
mod dev_child;
pub mod dev_proxy;
pub mod gateway;
mod proxy;
pub mod repository;
pub mod sidecar;
