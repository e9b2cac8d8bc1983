//! Trusting one certificate, whoever signed it and whatever name it has.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::Error;

const FILE_BYTES_MAX: u64 = 1 << 20;

pub fn config(file: &Path) -> Result<ClientConfig, Error> {
    first_certificate(file).map_err(Error::Invalid)?;
    let provider = aws_lc_rs::default_provider();
    let pin = Pin { file: file.into(), algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|fault| Error::Invalid(fault.to_string()))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(pin)).with_no_client_auth())
}

fn first_certificate(file: &Path) -> Result<CertificateDer<'static>, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(file).and_then(|it| it.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
    read.map_err(|cause| format!("cannot read the certificate {}: {cause}", file.display()))?;
    let text = longhold_protocol::decode_text(&bytes).unwrap_or_default();
    CertificateDer::from_pem_slice(text.as_bytes())
        .map_err(|_| format!("{} has no certificate; give it in PEM", file.display()))
}

#[derive(Debug)]
struct Pin {
    file: PathBuf,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    // The file is read each time, so that a long-running client follows a renewal.
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if *shown == first_certificate(&self.file).map_err(rustls::Error::General)? {
            return Ok(ServerCertVerified::assertion());
        }
        let file = self.file.display();
        Err(rustls::Error::General(format!("its certificate is not the one in {file}")))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
