package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
)

const (
	payment = `{"amount":1999,"currency":"EUR","order":"A-1001"}`
	receipt = `{"id":"pay_0001","status":"paid","amount":1999,"currency":"EUR"}`
)

func pay(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, receipt)
}

// refusal is a status other than 200.
type refusal int

func (r refusal) Error() string { return http.StatusText(int(r)) }

// requestHead is that of a POST with a JSON body of this length.
func requestHead(path, key string, length int) string {
	return "POST " + path + " HTTP/1.1\r\nHost: shop\r\nIdempotency-Key: " + key +
		"\r\nContent-Type: application/json\r\nContent-Length: " + strconv.Itoa(length) + "\r\n\r\n"
}

// tally is a response that keeps only the length of its body.
type tally struct {
	http.ResponseWriter
	length int
}

func (t *tally) Write(data []byte) (int, error) {
	t.length += len(data)
	return len(data), nil
}

// post hands a payment straight to a handler.
// It fails unless the answer is a 200 with a body of this length.
func post(ctx context.Context, handler http.Handler, key string, length int) error {
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(payment))
	request.Header.Set("Idempotency-Key", key)
	recorder := httptest.NewRecorder()
	w := &tally{ResponseWriter: recorder}
	handler.ServeHTTP(w, request)
	switch {
	case recorder.Code != http.StatusOK:
		return refusal(recorder.Code)
	case w.length != length:
		return fmt.Errorf("got %d bytes of %d", w.length, length)
	}
	return nil
}
