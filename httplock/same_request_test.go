package httplock_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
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
	_, isMultipart := multipartBody("b", "")
	cases := []struct {
		first, second sent
		same          bool
	}{
		{json(`{"a":1,"b":[{"c":"é","d":null}]}`), json("{ \"b\" : [{\"d\":null,\"c\":\"\\u00e9\"}],\r\n\"a\":1 }"), true},
		{json(`{"a":1}`), json(`{"a":1.0}`), false},
		{json(`[1,2]`), json(`[2,1]`), false},
		{json(`{"a":1,"A":2}`), json(`{"A":2,"a":1}`), false},
		{json(`{"a":1,"A":2}`), json(`{"a":1,"A":2}`), true},
		{json(`{broken`), json(`{broken`), true},
		{json(`{broken`), json(`{ broken`), false},
		{form("one", "x"), form("two", "x"), true},
		{form("one", "x"), form("one", "y"), false},
		{sent{"/a", "junk", isMultipart}, sent{"/a", "other junk", isMultipart}, false},
		{sent{"/a", "", rig.IsJSON}, sent{"/b", "", rig.IsJSON}, false},
		{sent{"/a", "", rig.IsJSON}, sent{"/%61", "", rig.IsJSON}, true},
		{sent{"/a?x=1", "", rig.IsJSON}, sent{"/a?x=2", "", rig.IsJSON}, false},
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

func TestUnorderedFields(t *testing.T) {
	type sent struct{ query, body, header string }
	query := func(text string) sent { return sent{"?" + text, "{}", rig.IsJSON} }
	form := func(body string) sent { return sent{"", body, rig.IsForm} }
	parts := func(fields ...string) sent { return sent{"", rig.FormData(fields...), rig.IsFormData} }
	cases := []struct {
		first, second sent
		same          bool
	}{
		{query("a=1&b=x+y"), query("b=x%20y&%61=1"), true},
		{form("a=1&b=x+y&a=2"), form("b=x%20y&a=1&&a=2"), true},
		{parts("a=1", "b=2", "a=3"), parts("b=2", "a=1", "a=3"), true},
		{form("a=1&a=2"), form("a=2&a=1"), false},
		{parts("a=1", "a=2"), parts("a=2", "a=1"), false},
		{form("a=1%26b=2"), form("a=1&b=2"), false},
		{form("amount=5;x"), form("amount=900;x"), false},
		{query("amount=5;x"), query("amount=900;x"), false},
		{form("amount=5%"), form("amount=900%"), false},
		{form(`{"to":"a+b"}`), form(`{"to":"a b"}`), false},
		{sent{"?a=1", "b=2", rig.IsForm}, sent{"?b=2", "a=1", rig.IsForm}, false},
	}
	s := rig.Real(t)
	strict, loose := s.Serve("/p", rig.Done, rig.Idempotent("strict"))+"/p", s.Serve("/p", rig.Done, rig.Idempotent("loose", httplock.WithUnorderedFields()))+"/p"
	for i, c := range cases {
		twice := func(url string) rig.Reply {
			s.Answered(s.Post(url+c.first.query, c.first.body, c.first.header, fmt.Sprint(rig.Key, i)), 200, "done")
			return s.Post(url+c.second.query, c.second.body, c.second.header, fmt.Sprint(rig.Key, i))
		}
		rig.Equal(s, strings.Contains(s.Refused(twice(strict), 422, "idempotency_key_reused").Detail, "order of query and form fields"), true)
		if got := twice(loose); c.same {
			s.Replayed(got, 200, "done")
		} else {
			rig.Equal(s, strings.Contains(s.Refused(got, 422, "idempotency_key_reused").Detail, "order"), false)
		}
	}
}
