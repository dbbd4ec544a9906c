//! A blocking connection that sends any request at any version, or any bytes at all.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;

use bytes::Bytes;
use protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use protocol::messages::sasl_handshake::SaslHandshakeRequest;
use protocol::{Output, Request, RequestHeader, decode_response, encode_request};
use security::tls::Connector;
use security::tls::rustls::ClientConnection;

use crate::PATIENCE;
use crate::transport::Transport;

/// See [`Client::always_use`].
static PASSES: Mutex<BTreeMap<SocketAddr, (Connector, Option<&str>)>> = Mutex::new(BTreeMap::new());

/// The `try_` methods are for tests that expect the connection to break; the others panic then.
pub struct Client {
    pub client_id: String,
    stream: Transport,
    next_correlation_id: i32,
    unanswered: VecDeque<RequestHeader>,
}

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).expect("cannot connect")
    }

    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let pass = PASSES.lock().unwrap().get(&address).cloned();
        let Some((connector, user)) = pass else { return Self::try_open(address) };
        let mut client = Self::try_connect_over(address, &connector)?;
        if let Some(user) = user {
            client.try_call(1, &SaslHandshakeRequest { mechanism: "PLAIN".into() })?;
            let auth_bytes = format!("\0{user}\0{}", crate::password(user)).into();
            let response = client.try_call(1, &SaslAuthenticateRequest { auth_bytes })?;
            assert!(!response.error_code.is_error(), "{user} cannot log in");
        }
        Ok(client)
    }

    /// From now on, every connection to `address` uses TLS, and logs in by PLAIN if there is a
    /// `user`. So any test can be run against a secured listener.
    pub fn always_use(address: SocketAddr, connector: Connector, user: Option<&'static str>) {
        PASSES.lock().unwrap().insert(address, (connector, user));
    }

    fn try_open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let stream = Transport { socket: stream, tls: None };
        Ok(Self {
            client_id: "harness".into(),
            stream,
            next_correlation_id: 1,
            unanswered: VecDeque::new(),
        })
    }

    /// Connects through TLS. A refusal of the client's certificate may show only at the first call.
    pub fn try_connect_over(address: SocketAddr, connector: &Connector) -> io::Result<Self> {
        let mut client = Self::try_open(address)?;
        client.stream.secure(connector).map(|()| client)
    }

    #[track_caller]
    pub fn session(&mut self) -> &mut ClientConnection {
        self.stream.tls.as_mut().expect("the connection has no TLS")
    }

    /// Sends a request and returns its response.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>()
    }

    /// [`call`](Self::call), at the newest version.
    #[track_caller]
    pub fn call_latest<R: Request>(&mut self, request: &R) -> R::Response {
        self.call(*R::VERSIONS.end(), request)
    }

    #[track_caller]
    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.try_send(version, request)?;
        self.try_receive::<R>()
    }

    /// Sends a request whose response a later [`receive`](Self::receive) reads.
    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.try_send(version, request).expect("cannot send");
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        let frame = self.frame(version, request);
        self.stream.write_all(&frame)
    }

    /// Sends a request that gets no response: a Produce with acks=0.
    #[track_caller]
    pub fn send_one_way<R: Request>(&mut self, version: i16, request: &R) {
        self.send(version, request);
        self.unanswered.pop_back();
    }

    /// Encodes a request, size included, and counts it as sent. The caller passes it to
    /// [`send_bytes`](Self::send_bytes): in pieces, joined with others, or damaged.
    pub fn frame<R: Request>(&mut self, api_version: i16, request: &R) -> Vec<u8> {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id += 1;
        self.unanswered.push_back(RequestHeader { api_key: R::KEY, api_version, correlation_id });
        let mut output = Output::default();
        encode_request(&mut output, api_version, correlation_id, &self.client_id, request);
        output.bytes.into()
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).expect("cannot send");
    }

    /// Reads the response to the oldest unanswered request, which must be the next to arrive.
    #[track_caller]
    pub fn receive<R: Request>(&mut self) -> R::Response {
        self.try_receive::<R>().expect("no response")
    }

    #[track_caller]
    pub fn try_receive<R: Request>(&mut self) -> io::Result<R::Response> {
        let request = self.unanswered.pop_front().expect("no request awaits a response");
        assert_eq!(request.api_key, R::KEY, "the oldest unanswered request is of another API");
        let (correlation_id, response) =
            decode_response::<R>(&self.try_receive_frame()?, request.api_version)
                .expect("the response is malformed");
        assert_eq!(correlation_id, request.correlation_id, "a response came out of order");
        Ok(response)
    }

    /// Reads one frame, less its size.
    pub fn try_receive_frame(&mut self) -> io::Result<Bytes> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size)?;
        let size = usize::try_from(i32::from_be_bytes(size)).expect("a frame's size is negative");
        let mut frame = vec![0; size];
        self.stream.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Requires that the broker closes the connection without sending anything more.
    #[track_caller]
    pub fn expect_close(&mut self) {
        match self.stream.read(&mut [0]) {
            Ok(0) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
            Ok(_) => panic!("the broker answered instead of closing the connection"),
            Err(error) => panic!("the broker did not close the connection: {error}"),
        }
    }

    /// The socket, for half-closing it, changing its timeouts and the like.
    pub fn stream(&self) -> &TcpStream {
        &self.stream.socket
    }
}
