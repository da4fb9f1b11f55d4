//! TLS that always checks the server's certificate and name.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::{Attempt, Failure};

/// Configures a client that trusts the certificates in the PEM file `ca`, or else the system's.
pub(crate) fn tls_config(ca: Option<&Path>) -> Attempt<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| weir_exec::Error::Internal(format!("TLS cannot be set up: {error}")))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn certificates(path: &Path) -> Attempt<Vec<CertificateDer<'static>>> {
    let problem = match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it holds none".to_string(),
        Err(error) => error.to_string(),
    };
    let why = format!("cannot read certificates from {}: {problem}", path.display());
    Err(Failure::permanent(why, "name a PEM file with the certificate of the authority that signed the server's"))
}

/// Classifies a failed connection by its error's text. A refused certificate is permanent, since a server will hardly
/// change it. Anything else is transient, since the server may come back.
pub(crate) fn broken_connection(why: String) -> Failure {
    if why.contains("invalid peer certificate") {
        return Failure::permanent(why, "check the host's name, and give the authority's certificate with `ca:`");
    }
    Failure::transient(why)
}
