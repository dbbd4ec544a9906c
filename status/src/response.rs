//! An answer to a GET.

#[derive(Clone, Debug)]
pub struct Response {
    pub code: u16,
    pub content_type: &'static str,
    /// Beside those that every response has, which forbid caching and sniffing.
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Vec<u8>,
}

impl Response {
    pub fn ok(content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { code: 200, content_type, headers: &[], body: body.into() }
    }

    /// One line of plain text.
    pub fn line(code: u16, text: &str) -> Self {
        Self { code, ..Self::ok("text/plain; charset=utf-8", format!("{text}\n")) }
    }

    pub(crate) fn encode(self, with_body: bool) -> Vec<u8> {
        let Self { code, content_type, headers, body } = self;
        let reason = if code == 200 { "OK" } else { "Error" };
        let mut head = format!(
            "HTTP/1.1 {code} {reason}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n",
            body.len()
        );
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        [head.as_bytes(), b"\r\n", if with_body { &body } else { &[] }].concat()
    }
}
