//! Certificates for servers that speak TLS.

use ::levee::sandbox::Home;

use super::Config;

/// A private authority, and its certificate for `localhost` and 127.0.0.1.
pub struct Certificates(pub Home);

impl Certificates {
    pub fn new() -> Self {
        Self::with_names("DNS:localhost, IP:127.0.0.1")
    }

    pub fn with_names(names: &str) -> Self {
        let home = Home::new("tls").unwrap();
        let openssl = |arguments: &str| {
            let output =
                home.command("openssl").args(arguments.split(' ')).output().expect("install openssl");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        home.write("names", format!("subjectAltName = {names}")).unwrap();
        openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.crt");
        openssl("req -new -newkey rsa:2048 -nodes -subj /CN=localhost -keyout server.key -out server.csr");
        openssl(
            "x509 -req -sha256 -in server.csr -CA ca.crt -CAkey ca.key -set_serial 2 -extfile names -out server.crt",
        );
        Self(home)
    }

    /// Replaces the server's certificate with one that has just expired.
    pub fn expire(&self) {
        let arguments = "x509 -req -sha256 -in server.csr -CA ca.crt -CAkey ca.key -set_serial 3 -days 0 \
                         -extfile names -out server.crt";
        assert!(self.0.command("openssl").args(arguments.split(' ')).output().unwrap().status.success());
        // It is valid for the second in which it was made.
        std::thread::sleep(std::time::Duration::from_millis(1100));
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// The config with which the API presents the certificate.
    pub fn added_to(&self, config: Config) -> Config {
        config.set("server.tls_cert", self.path("server.crt")).set("server.tls_key", self.path("server.key"))
    }
}
