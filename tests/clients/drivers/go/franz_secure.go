// The command `secure`, for franz-go.

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func (d franzDriver) secure(trust, identity, saslBootstrap, tokenURL, user, password string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(trust)))
	own := []tls.Certificate{must(tls.LoadX509KeyPair(identity, identity))}
	clients := []*kgo.Client{d.client(kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: own}))}
	for _, mechanism := range []sasl.Mechanism{
		plain.Auth{User: user, Pass: password}.AsMechanism(),
		scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
		oauth.Auth{Token: fetchToken(tokenURL, user, password)}.AsMechanism(),
	} {
		secured := franzDriver{[]string{saslBootstrap}}
		clients = append(clients, secured.client(kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanism)))
	}

	stop := make(chan int)
	go func() { stop <- must(os.Stdin.Read(make([]byte, 1))) }()
	for {
		for _, client := range clients {
			check(client.ProduceSync(context.Background(), &kgo.Record{Topic: "secure", Value: []byte(user)}).FirstErr())
		}
		select {
		case <-stop:
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func fetchToken(url, user, password string) string {
	request := must(http.NewRequest("POST", url, strings.NewReader("grant_type=client_credentials")))
	request.SetBasicAuth(user, password)
	var reply map[string]string
	check(json.NewDecoder(must(http.DefaultClient.Do(request)).Body).Decode(&reply))
	return reply["access_token"]
}
