//! Just enough HTTP and TLS for the stand-ins.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Method, Response};
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

pub struct Request {
    pub is_post: bool,
    pub path: String,
    pub body: Bytes,
}

/// A status code and a body.
pub type Reply = (u16, String);

pub async fn serve_one<F: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    answer: impl Fn(Request) -> F,
) -> Result<()> {
    let service =
        hyper::service::service_fn(async |request: hyper::Request<hyper::body::Incoming>| {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            let (status, text) = answer(Request {
                is_post: head.method == Method::POST,
                path: head.uri.path().into(),
                body,
            })
            .await;
            anyhow::Ok(
                Response::builder()
                    .status(status)
                    .header("content-type", "application/json")
                    .body(Full::<Bytes>::from(text))?,
            )
        });
    Ok(hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}

/// Serves on the current `LocalSet`.
pub async fn serve<F: Future<Output = Reply>>(
    listener: TcpListener,
    answer: impl Fn(Request) -> F + Clone + 'static,
) -> Result<()> {
    loop {
        let (stream, answer) = (listener.accept().await?.0, answer.clone());
        tokio::task::spawn_local(async move { serve_one(stream, answer).await });
    }
}

/// The status code of a GET.
pub async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    path: &str,
) -> Result<u16> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request =
        hyper::Request::get(path).header("host", "localhost").body(Full::<Bytes>::default())?;
    Ok(sender.send_request(request).await?.status().as_u16())
}

#[expect(deprecated, reason = "the workspace has one crypto library")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Like the kubelet, a mesh does not verify the certificate of what it probes.
pub fn unverified_tls() -> Result<tokio_rustls::TlsConnector> {
    use rustls::client::danger::{
        HandshakeSignatureValid as Valid, ServerCertVerified, ServerCertVerifier,
    };
    use rustls::pki_types::{CertificateDer as Der, ServerName, UnixTime};
    use rustls::{DigitallySignedStruct as Signed, Error, SignatureScheme};

    #[derive(Debug)]
    struct Anyone;
    impl ServerCertVerifier for Anyone {
        fn verify_server_cert(
            &self,
            _: &Der,
            _: &[Der],
            _: &ServerName,
            _: &[u8],
            _: UnixTime,
        ) -> Result<ServerCertVerified, Error> {
            Ok(ServerCertVerified::assertion())
        }
        fn verify_tls12_signature(&self, _: &[u8], _: &Der, _: &Signed) -> Result<Valid, Error> {
            Ok(Valid::assertion())
        }
        fn verify_tls13_signature(&self, _: &[u8], _: &Der, _: &Signed) -> Result<Valid, Error> {
            Ok(Valid::assertion())
        }
        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            provider().signature_verification_algorithms.supported_schemes()
        }
    }
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Anyone))
            .with_no_client_auth(),
    )
    .into())
}
