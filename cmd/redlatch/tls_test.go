//go:build unix

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// An identity is a certificate and its key, each in a file too.
type identity struct {
	cert              *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// issue makes an identity for a host. Without an authority it makes one.
func (s *site) issue(authority *identity, host string) *identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(s, err)
	id := &identity{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		BasicConstraintsValid: true, IsCA: authority == nil,
	}}
	if ip := net.ParseIP(host); ip != nil {
		id.cert.IPAddresses = []net.IP{ip}
	} else {
		id.cert.DNSNames = []string{host}
	}
	if authority == nil {
		authority = id
	}
	certDER, err := x509.CreateCertificate(rand.Reader, id.cert, authority.cert, key.Public(), authority.key)
	must(s, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(s, err)
	id.certFile = s.file(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})))
	id.keyFile = s.file(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	return id
}

// secured starts a server with a certificate for a host. As Redis does by default, it wants one of
// its clients. Its plain port stays open for the test.
func (s *site) secured(authority *identity, host string, config ...string) (_ *redistest.Server, port string) {
	id, port := s.issue(authority, host), redistest.FreePort()
	return redistest.Start(s.T, append(config, "tls-port "+port, "tls-replication yes",
		"tls-cert-file "+id.certFile, "tls-key-file "+id.keyFile, "tls-ca-cert-file "+authority.certFile)...), port
}

// tlsSite returns an authority, and the flags of a client that has a certificate from it.
func tlsSite(t *testing.T) (_ *site, authority *identity, flags []string) {
	t.Parallel()
	s := &site{T: t}
	authority = s.issue(nil, "authority")
	client := s.issue(authority, "operator")
	return s, authority, []string{"-cacert", authority.certFile, "-cert", client.certFile, "-key", client.keyFile}
}

func (s *site) wantToConnect(url string, flags []string) {
	s.Helper()
	s.url = url
	s.run(0, slices.Concat(flags, []string{"run", "job", "--", "true"})...)
	s.run(0, append(slices.Clip(flags), "unresolved")...)
}

func TestServerThatWantsAClientCertificate(t *testing.T) {
	s, authority, flags := tlsSite(t)
	_, port := s.secured(authority, "127.0.0.1")
	s.wantToConnect("rediss://127.0.0.1:"+port, flags)

	s.run(exitUnavailable, "list").wantError("needs -cacert")
	s.run(exitUnavailable, "-cacert", authority.certFile, "list").wantError("-cert and -key")
	s.run(exitUnavailable, append(slices.Clip(flags), "-url", "rediss://localhost:"+port, "list")...).wantError("certificate is refused")
	s.run(exitUnavailable, "-url", "redis://127.0.0.1:"+port, "list").wantError("rediss")
	s.run(exitUsage, "-cacert", authority.keyFile, "list").wantError("no certificate")
	s.run(exitUsage, "-key", authority.keyFile, "list").wantError("-key needs -cert")
	s.run(exitUsage, "-cert", authority.certFile, "list").wantError("private key")
}

func TestSentinelUnderTLS(t *testing.T) {
	s, authority, flags := tlsSite(t)
	for host, status := range map[string]int{"127.0.0.1": 0, "localhost": 0, "another.test": exitUnavailable} { // its own, the Sentinel's, neither
		_, master := s.secured(authority, host)
		_, sentinel := s.secured(authority, "localhost", "sentinel monitor main 127.0.0.1 "+master+" 1")
		s.url = "rediss://localhost:" + sentinel + "?master_name=main"
		if p := s.run(status, slices.Concat(flags, []string{"run", "job", "--", "true"})...); status != 0 {
			p.wantError("certificate is refused")
		}
	}
	s.run(exitUnavailable, "show", "job").wantError("needs -cacert")
	s.run(exitUnavailable, "-cacert", authority.certFile, "run", "job", "--", "true").wantError("-cert and -key")
}

func TestClusterUnderTLS(t *testing.T) {
	s, authority, flags := tlsSite(t)
	node, port := s.secured(authority, "127.0.0.1", "cluster-enabled yes", "tls-cluster yes", "cluster-announce-ip 127.0.0.1")
	must(t, node.Admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	redistest.Await(t, "the Cluster is up", func() bool { return strings.Contains(node.Admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	s.wantToConnect("rediss://127.0.0.1:"+port+"?db=0", flags)
	s.wantToConnect("rediss://127.0.0.1:"+port+"?skip_verify=true", flags[2:])
}
