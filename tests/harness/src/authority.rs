//! Certificates and key stores, made by `openssl` and `keytool` as an operator would make them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use security::tls::Connector;
use tempfile::TempDir;

use crate::{Broker, Run};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// A certificate authority. All the files last as long as it does.
pub struct Authority {
    home: TempDir,
    issued: AtomicU32,
}

/// A key and its certificate. Each method returns the path of a file.
pub struct Certificate {
    home: PathBuf,
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

impl Authority {
    pub fn new() -> Self {
        let home = TempDir::with_prefix("authority-").expect("cannot create a directory");
        let subject = format!("-subj /CN=authority-{}", fastrand::u32(..));
        openssl(
            home.path(),
            &format!("req -x509 {NEW_KEY} {subject} -keyout key -out ca.pem"),
            &[],
        );
        Self { home, issued: AtomicU32::new(0) }
    }

    /// `subject` is as in `CN=alice,O=x`. `hosts` are names or addresses.
    pub fn issue(&self, subject: &str, hosts: &[&str]) -> Certificate {
        let kind = |host: &str| if host.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
        let names: Vec<_> = hosts.iter().map(|host| format!("{}:{host}", kind(host))).collect();
        let extension = match hosts {
            [] => "basicConstraints=CA:FALSE".into(),
            _ => format!("subjectAltName={}", names.join(",")),
        };
        self.issue_with(subject, &extension, 2)
    }

    /// `extensions` are lines of openssl's. With -1 `days`, the certificate has expired.
    pub fn issue_with(&self, subject: &str, extensions: &str, days: i32) -> Certificate {
        self.sign("../ca.pem -CAkey ../key", subject, extensions, days)
    }

    /// One that is signed with the key of `signer`, and comes with its certificate.
    pub fn issue_by(&self, signer: &Certificate, subject: &str) -> Certificate {
        let files = format!("{} -CAkey {}", signer.chain_file(), signer.key_file());
        let certificate = self.sign(&files, subject, "basicConstraints=CA:FALSE", 2);
        let chain = [certificate.chain_file(), signer.chain_file()].map(read).concat();
        certificate.write("chain.pem", &chain);
        certificate
    }

    fn sign(&self, signer: &str, subject: &str, extensions: &str, days: i32) -> Certificate {
        let serial = self.issued.fetch_add(1, Relaxed) + 1;
        let certificate = Certificate { home: self.home.path().join(serial.to_string()) };
        let home = &certificate.home;
        fs::create_dir(home).expect("cannot create a directory");
        let subject: String = subject.rsplit(',').flat_map(|part| ["/", part]).collect();
        openssl(home, &format!("req {NEW_KEY} -keyout key.pem -out request -subj"), &[&subject]);
        let mut line = format!("x509 -req -in request -CA {signer} -set_serial {serial}");
        if !extensions.is_empty() {
            line += &format!(" -extfile {}", certificate.write("extensions", extensions));
        }
        openssl(home, &format!("{line} -days {days} -out chain.pem"), &[]);
        certificate
    }

    /// Its own certificate, in PEM.
    pub fn trust_file(&self) -> String {
        self.home.path().join("ca.pem").display().to_string()
    }

    /// A trust store of the type `JKS` or `PKCS12`. It needs Java.
    pub fn trust_store(&self, store_type: &str, password: &str) -> String {
        let store = self.home.path().join(format!("trust.{store_type}")).display().to_string();
        let line = format!("-importcert -noprompt -file ca.pem -storetype {store_type}");
        keytool(self.home.path(), &format!("{line} -keystore {store} -storepass {password}"));
        store
    }

    /// Has a broker trust this, and gives it a certificate as `CN=broker` for its listeners' hosts.
    pub fn equip(&self, broker: &mut Broker) -> Certificate {
        let certificate = self.issue("CN=broker", &broker.hosts());
        for (name, value) in self.settings(Some(&certificate)) {
            broker.set(name, &value);
        }
        certificate
    }

    /// The `ssl.*` lines of a client's file.
    pub fn client_properties(&self, own: Option<&Certificate>) -> String {
        self.settings(own).iter().map(|(name, value)| format!("{name}={value}\n")).collect()
    }

    /// For [`Client::try_connect_over`](crate::Client::try_connect_over).
    pub fn connector(&self, own: Option<&Certificate>) -> Connector {
        let settings = self.settings(own);
        let get = |name: &str| settings.iter().find(|it| it.0 == name).map(|it| it.1.as_str());
        Connector::new(get).expect("cannot read the stores")
    }

    fn settings(&self, own: Option<&Certificate>) -> Vec<(&'static str, String)> {
        let mut settings = vec![
            ("ssl.truststore.type", "PEM".into()),
            ("ssl.truststore.location", self.trust_file()),
        ];
        if let Some(own) = own {
            settings.push(("ssl.keystore.type", "PEM".into()));
            settings.push(("ssl.keystore.location", own.pem_file()));
        }
        settings
    }
}

impl Certificate {
    pub fn key_file(&self) -> String {
        self.path("key.pem")
    }

    pub fn chain_file(&self) -> String {
        self.path("chain.pem")
    }

    /// The key and the chain together.
    pub fn pem_file(&self) -> String {
        match self.path("both.pem") {
            path if Path::new(&path).exists() => path,
            _ => self.write("both.pem", &[self.key_file(), self.chain_file()].map(read).concat()),
        }
    }

    /// `cipher` is as `openssl pkcs8` takes it, such as `-v2 aes256`.
    pub fn encrypted_key_file(&self, cipher: &str, password: &str) -> String {
        let line = format!("pkcs8 -topk8 -in key.pem {cipher} -out locked.pem -passout");
        openssl(&self.home, &line, &[&format!("pass:{password}")]);
        self.path("locked.pem")
    }

    pub fn pkcs12(&self, password: &str) -> String {
        let line = "pkcs12 -export -name own -inkey key.pem -in chain.pem -out own.p12 -passout";
        openssl(&self.home, line, &[&format!("pass:{password}")]);
        self.path("own.p12")
    }

    /// It needs Java.
    pub fn jks(&self, password: &str, key_password: &str) -> String {
        let source = format!("-srckeystore {} -srcstorepass {password}", self.pkcs12(password));
        let store = format!("-destkeystore own.jks -deststoretype JKS -deststorepass {password}");
        let key = format!("-srcalias own -destkeypass {key_password}");
        keytool(&self.home, &format!("-importkeystore {source} {store} {key}"));
        self.path("own.jks")
    }

    fn path(&self, name: &str) -> String {
        self.home.join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).expect("cannot write a file");
        self.path(name)
    }
}

fn read(path: String) -> String {
    fs::read_to_string(path).expect("cannot read a file")
}

fn openssl(directory: &Path, line: &str, last: &[&str]) {
    Command::new("openssl").args(line.split(' ')).args(last).current_dir(directory).run();
}

fn keytool(directory: &Path, line: &str) {
    let mut keytool = Command::new("keytool");
    keytool.args(line.split(' ')).arg("-J-XX:TieredStopAtLevel=1").current_dir(directory).run();
}
