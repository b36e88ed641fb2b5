package httplock_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func multipartBody(boundary, content string) (body, header string) {
	return fmt.Sprintf("--%s\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n%s\r\n--%[1]s--\r\n", boundary, content),
		"Content-Type: multipart/form-data; boundary=" + boundary
}

func TestWhatCountsAsTheSameRequest(t *testing.T) {
	type sent struct{ path, body, header string }
	json := func(body string) sent { return sent{"/a", body, rig.IsJSON} }
	form := func(boundary, content string) sent {
		body, header := multipartBody(boundary, content)
		return sent{"/a", body, header}
	}
	query := func(text string) sent { return sent{"/a?" + text, "{}", rig.IsJSON} }
	fields := func(body string) sent { return sent{"/a", body, rig.IsForm} }
	parts := func(fields ...string) sent { return sent{"/a", rig.FormData(fields...), rig.IsFormData} }
	_, isMultipart := multipartBody("b", "")
	cases := []struct {
		first, second sent
		same          bool
	}{
		{json(`{"a":1,"b":[{"c":"é","d":null}]}`), json("{ \"b\" : [{\"d\":null,\"c\":\"\\u00e9\"}],\r\n\"a\":1 }"), true},
		{json(`{"tax":19.0}`), json(`{"tax":19}`), true},
		{json(`{"id":9007199254740993}`), json(`{"id":9007199254740992.0}`), false},
		{json(`[1,2]`), json(`[2,1]`), false},
		{json(`{"a":1,"A":2}`), json(`{"A":2,"a":1}`), false},
		{json(`{"sku": "a", "SKU": "A"}`), json(`{"sku":"a","SKU":"A"}`), true},
		{json(`{broken`), json(`{broken`), true},
		{json(`{broken`), json(`{ broken`), false},
		{form("one", "x"), form("two", "x"), true},
		{form("one", "x"), form("one", "y"), false},
		{sent{"/a", "junk", isMultipart}, sent{"/a", "other junk", isMultipart}, false},
		{sent{"/a", "", rig.IsJSON}, sent{"/b", "", rig.IsJSON}, false},
		{sent{"/a", "", rig.IsJSON}, sent{"/%61", "", rig.IsJSON}, true},
		{query("x=1"), query("x=2"), false},
		{query("a=1&b=x+y"), query("b=x%20y&%61=1"), true},
		{query("amount=5;x"), query("amount=900;x"), false},
		{fields("amount=5&note=hi"), fields("note=hi&amount=5"), true},
		{fields("a=1&b=x+y&a=2"), fields("b=x%20y&a=1&&a=2"), true},
		{fields("a=1&a=2"), fields("a=2&a=1"), false},
		{fields("a=1%26b=2"), fields("a=1&b=2"), false},
		{fields("amount=5;x"), fields("amount=900;x"), false},
		{fields("amount=5%"), fields("amount=900%"), false},
		{fields(`{"to":"a+b"}`), fields(`{"to":"a b"}`), false},
		{parts("a=1", "b=2", "a=3"), parts("b=2", "a=1", "a=3"), true},
		{parts("a=1", "a=2"), parts("a=2", "a=1"), false},
		{sent{"/a?a=1", "b=2", rig.IsForm}, sent{"/a?b=2", "a=1", rig.IsForm}, false},
	}
	s := rig.Real(t)
	url := s.Serve("/{id}", rig.EchoBody, rig.Idempotent("s"))
	for i, c := range cases {
		key := fmt.Sprint(rig.Key, i)
		s.Answered(s.Post(url+c.first.path, c.first.body, c.first.header, key), 200, c.first.body)
		if got := s.Post(url+c.second.path, c.second.body, c.second.header, key); c.same {
			s.Replayed(got, 200, c.first.body)
		} else {
			s.Refused(got, 422, "idempotency_key_reused")
		}
	}
	s.Post(url+"/a", "", rig.Key)
	put := s.Request(bg, url+"/a", "", rig.Key)
	put.Method = http.MethodPut
	s.Refused(s.Do(put), 422, "idempotency_key_reused")

	own := s.Serve("/p", rig.EchoBody, rig.Idempotent("own", httplock.WithFingerprint(func(_ *http.Request, body []byte) ([]byte, error) {
		if len(body) == 0 {
			return nil, errors.New("empty")
		}
		return body[:1], nil
	}))) + "/p"
	s.Answered(s.Post(own, "ab", rig.Key), 200, "ab")
	s.Replayed(s.Post(own, "ac", rig.Key), 200, "ab")
	s.Refused(s.Post(own, "bb", rig.Key), 422, "idempotency_key_reused")
	s.Refused(s.Post(own, "", rig.Key), 400, "bad_request")
}

func TestKeyMayHaveParametersAndQueryNeedsNone(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s")) + "/p"
	s.Answered(s.Post(url, "", `Idempotency-Key: "abc";v=1`), 200, "1")
	s.Replayed(s.Post(url, "", "Idempotency-Key: abc"), 200, "1")

	for _, url := range []string{url, s.Serve("/p", rig.TellAttempt, rig.Once("hook:{json:id}")) + "/p"} {
		query := s.Request(bg, url, "{}", rig.IsJSON)
		query.Method = "QUERY"
		s.Answered(s.Do(query), 200, "0")
	}
}

func TestNumberNamesALockByItsValueAndAKeyAsWritten(t *testing.T) {
	s := rig.Real(t)
	s.Take("o:1042")
	url := s.Serve("/p", rig.Done, rig.Lock("o:{json:id}")) + "/p"
	s.Refused(s.Post(url, `{"id":1042.0}`, rig.IsJSON), 409, "lock_held")
	s.Refused(s.Post(url, `{"id":1e40}`, rig.IsJSON), 400, "bad_lock_key")

	tellKey := func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, httplock.Key(r.Context())) }
	s.Answered(s.Post(s.Serve("/p", tellKey, rig.Once("e:{json:id}"))+"/p", `{"id":1042.0}`, rig.IsJSON), 200, "e:1042.0")
	s.Answered(s.Post(s.Serve("/p", tellKey, rig.Idempotent("u:{json:id}"))+"/p", `{"id":1042.0}`, rig.IsJSON, "Idempotency-Key: k"), 200, "u:1042.0:k")
}
