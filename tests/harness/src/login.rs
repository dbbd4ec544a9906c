//! SASL for tests: users with passwords, an issuer of tokens, and a raw client's login.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as URL_SAFE, Engine};
use protocol::ErrorCode;
use protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use protocol::messages::sasl_handshake::SaslHandshakeRequest;
use security::sasl::{self, ClientConfig, Mechanism, Options, Progress};

use crate::address::own_loopback;
use crate::{Client, PATIENCE};

/// Every user's password is made from its name.
pub fn password(user: &str) -> String {
    format!("{user}-secret")
}

/// The value of `sasl.jaas.config` with which `user` logs in by PLAIN or SCRAM.
pub fn jaas(mechanism: &str, user: &str) -> String {
    let module = Mechanism::parse(mechanism).expect("a mechanism").login_module();
    format!("{module} required username=\"{user}\" password=\"{}\";", password(user))
}

/// The value of a listener's `plain.sasl.jaas.config`. The node logs in as the first of `users`.
pub fn plain_users(users: &[&str]) -> String {
    let all = users.iter().map(|user| format!(" user_{user}=\"{}\"", password(user)));
    jaas("PLAIN", users[0]).replace(';', &(String::from_iter(all) + ";"))
}

/// The value of `sasl.scram.bootstrap.users` that gives `users` both mechanisms.
pub fn scram_users(users: &[&str]) -> String {
    let entry = |user, bits| format!("SCRAM-SHA-{bits}=[name={user},password={}];", password(user));
    users.iter().flat_map(|user| [entry(user, 256), entry(user, 512)]).collect()
}

impl Client {
    /// Logs in by PLAIN, with the user's [`password`].
    #[track_caller]
    pub fn log_in(mut self, user: &str) -> Self {
        let response = self.try_log_in("PLAIN", user, &password(user));
        assert_eq!(response.error_code, ErrorCode::NONE, "{user} cannot log in");
        self
    }

    /// Logs in by PLAIN or SCRAM, and returns the last answer.
    #[track_caller]
    pub fn try_log_in(
        &mut self,
        mechanism: &str,
        user: &str,
        secret: &str,
    ) -> SaslAuthenticateResponse {
        let login = jaas(mechanism, user).replace(&password(user), secret);
        let get = |name| (name == "sasl.jaas.config").then_some(&login);
        let options = Options::gather(Mechanism::parse(mechanism).unwrap(), get, || Ok(Vec::new()));
        let config = ClientConfig::read(&options.unwrap()).unwrap();
        let (mut client, mut message) = sasl::Client::new(&config, fastrand::u128(..)).unwrap();
        self.choose(mechanism);
        loop {
            let response = self.authenticate(&message);
            if response.error_code.is_error() {
                return response;
            }
            message = loop {
                match client.answer(&response.auth_bytes).expect("the server has erred") {
                    Progress::Send(message) => break message,
                    Progress::Working => {}
                    Progress::Done => return response,
                }
            };
        }
    }

    /// Logs in by OAUTHBEARER, and returns the last answer.
    #[track_caller]
    pub fn try_bear(&mut self, token: &str) -> SaslAuthenticateResponse {
        self.choose("OAUTHBEARER");
        let response = self.authenticate(format!("n,,\x01auth=Bearer {token}\x01\x01").as_bytes());
        if response.auth_bytes.is_empty() { response } else { self.authenticate(b"\x01") }
    }

    #[track_caller]
    pub fn choose(&mut self, mechanism: &str) {
        let response = self.call(1, &SaslHandshakeRequest { mechanism: mechanism.into() });
        assert_eq!(response.error_code, ErrorCode::NONE, "{mechanism} is refused");
    }

    #[track_caller]
    pub fn authenticate(&mut self, message: &[u8]) -> SaslAuthenticateResponse {
        self.call_latest(&SaslAuthenticateRequest { auth_bytes: message.to_vec().into() })
    }
}

/// An OAuth provider on a loopback port. Any client gets a token by its [`password`].
pub struct Issuer {
    address: SocketAddr,
    signer: Arc<Signer>,
}

struct Signer {
    /// With its id.
    key: Mutex<(u32, EcdsaKeyPair)>,
    lifetime: Duration,
}

impl Issuer {
    /// The tokens from its endpoint hold for `lifetime`.
    pub fn start(lifetime: Duration) -> Self {
        let listener = TcpListener::bind((own_loopback(), 0)).expect("cannot listen");
        let address = listener.local_addr().expect("it is bound");
        let signer = Arc::new(Signer { key: Mutex::new((0, new_key())), lifetime });
        let weak = Arc::downgrade(&signer);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(signer) = weak.upgrade() else { return };
                _ = signer.serve(&stream);
            }
        });
        Self { address, signer }
    }

    fn keys_url(&self) -> String {
        format!("http://{}/keys", self.address)
    }

    /// What that URL serves.
    pub fn keys(&self) -> String {
        self.signer.keys()
    }

    pub fn token_url(&self) -> String {
        format!("http://{}/token", self.address)
    }

    /// With these a broker accepts its tokens.
    pub fn broker_settings(&self) -> [(&'static str, String); 3] {
        [
            ("sasl.oauthbearer.jwks.endpoint.url", self.keys_url()),
            ("sasl.oauthbearer.expected.issuer", "harness".into()),
            ("sasl.oauthbearer.expected.audience", "kafka".into()),
        ]
    }

    pub fn token(&self, user: &str, lifetime: Duration) -> String {
        self.signer.token(user, lifetime)
    }

    /// From now on, it signs with another key and publishes only that.
    pub fn replace_key(&self) {
        let mut key = self.signer.key.lock().unwrap();
        *key = (key.0 + 1, new_key());
    }
}

impl Signer {
    fn token(&self, user: &str, lifetime: Duration) -> String {
        let (id, key) = &*self.key.lock().unwrap();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let (issued, expires) = (now.as_secs(), (now + lifetime).as_secs() + 1);
        let header = format!(r#"{{"alg":"ES256","kid":"{id}"}}"#);
        let claims = format!(
            r#"{{"sub":"{user}","iss":"harness","aud":"kafka","iat":{issued},"exp":{expires}}}"#
        );
        let signed = [header, claims].map(|json| URL_SAFE.encode(json)).join(".");
        let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", URL_SAFE.encode(signature))
    }

    fn keys(&self) -> String {
        let (id, key) = &*self.key.lock().unwrap();
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let (x, y) = (URL_SAFE.encode(x), URL_SAFE.encode(y));
        format!(r#"{{"keys":[{{"kty":"EC","crv":"P-256","kid":"{id}","x":"{x}","y":"{y}"}}]}}"#)
    }

    fn serve(&self, mut stream: &TcpStream) -> std::io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut reader = BufReader::new(stream);
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(|it| it.ok().filter(|it| !it.is_empty())),
        );
        let header = |name: &str| {
            head.iter()
                .find_map(|line| line.split_once(": ").filter(|it| it.0.eq_ignore_ascii_case(name)))
        };
        let length = header("content-length").and_then(|(_, text)| text.parse().ok());
        let form = std::io::read_to_string(reader.take(length.unwrap_or(0)))?;
        let user = header("authorization").and_then(|(_, text)| {
            let pair =
                String::from_utf8(BASE64_STANDARD.decode(text.strip_prefix("Basic ")?).ok()?)
                    .ok()?;
            pair.split_once(':')
                .filter(|(user, secret)| *secret == password(user))
                .map(|it| it.0.to_owned())
        });
        let (status, body) = match user {
            _ if head.first().is_some_and(|line| line.starts_with("GET /keys ")) => {
                ("200 OK", self.keys())
            }
            Some(user) if form.contains("grant_type=client_credentials") => {
                ("200 OK", format!(r#"{{"access_token":"{}"}}"#, self.token(&user, self.lifetime)))
            }
            _ => ("401 Unauthorized", "{}".into()),
        };
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\
             Connection: close\r\n\r\n{body}"
        )
    }
}

fn new_key() -> EcdsaKeyPair {
    EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).expect("cannot make a key")
}
