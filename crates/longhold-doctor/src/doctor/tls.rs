//! Whom to trust, and whether a server offers HTTP/2.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use reqwest::Url;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const FILE_BYTES_MAX: u64 = 1 << 20;

pub fn config(certificates: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier: Arc<dyn ServerCertVerifier> = match certificates {
        Some(file) => Arc::new(Listed::read(file, Arc::clone(&provider))?),
        None => Arc::new(
            rustls_platform_verifier::Verifier::new(Arc::clone(&provider))
                .context("cannot load this machine's certificates; pass --certificate")?,
        ),
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// `None` if no handshake could be made.
pub async fn offers_http2(url: &Url, mut config: ClientConfig) -> Option<bool> {
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let host = url.host_str()?.trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, url.port_or_known_default()?)).await.ok()?;
    let name = ServerName::try_from(host.to_owned()).ok()?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await.ok()?;
    Some(stream.get_ref().1.alpn_protocol() == Some(b"h2"))
}

/// Trusts each certificate of a file under any name, and those that they have signed as usual.
#[derive(Debug)]
struct Listed {
    certificates: Vec<CertificateDer<'static>>,
    as_authorities: Arc<WebPkiServerVerifier>,
}

impl Listed {
    fn read(file: &Path, provider: Arc<CryptoProvider>) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(file)
            .and_then(|opened| opened.take(FILE_BYTES_MAX).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the certificate {}", file.display()))?;
        let text = longhold_protocol::decode_text(&bytes).unwrap_or_default();
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "{} has no certificate; give it in PEM", file.display());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
        Ok(Self { certificates, as_authorities: verifier.build()? })
    }
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Listed {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.certificates.iter().any(|listed| listed == leaf) {
            return Ok(ServerCertVerified::assertion());
        }
        self.as_authorities.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        text: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.as_authorities.verify_tls12_signature(text, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.as_authorities.verify_tls13_signature(text, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.as_authorities.supported_verify_schemes()
    }
}
