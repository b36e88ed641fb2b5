package main

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/redlatch/redlatch/httplock"
)

const buyers = 30

// demonstrate sends the buyers and prints what they got.
func demonstrate(s *shop, urls []string) error {
	fmt.Printf("%d buyers at once, spread over Gin, Echo and net/http, want an item with %d in stock.\n\n", buyers, stock)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "route\tsold\toversold\tanswered 409\tsold out")
	var failure error
	for _, route := range []string{"unlocked", "refusing", "waiting"} {
		sku := rand.Text()
		statuses, _, err := crowd(urls, "/"+route+"/"+sku, "")
		if err != nil {
			return err
		}
		sold := s.count(sku, 0)
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", route, sold, max(0, sold-stock), statuses[http.StatusConflict], statuses[http.StatusGone])
		if sold > stock && route != "unlocked" {
			failure = errors.New("a locked route oversold")
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}

	_, replayed, err := crowd(urls, "/pay", rand.Text())
	if err != nil {
		return err
	}
	fmt.Printf("\nOne payment sent %d times: charged %d, replayed %d.\n", buyers, s.charge(0), replayed)
	if s.charge(0) != 1 {
		return errors.New("the payment was not charged exactly once")
	}
	return errors.Join(failure, failAfterCharge(s, urls))
}

// failAfterCharge sends one payment to each server in turn, as a client does that retries a 500.
func failAfterCharge(s *shop, urls []string) error {
	fmt.Print("\nA payment fails after its charge, and is retried:\n\n")
	key, before := rand.Text(), s.charge(0)
	for _, url := range urls {
		response, err := post(url+"/pay?mail=down", key)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return err
		}
		var refusal httplock.Problem
		_ = json.Unmarshal(body, &refusal) // the handler's own answer is text
		fmt.Println(response.StatusCode, cmp.Or(refusal.Code, strings.TrimSpace(string(body))))
	}
	charged := s.charge(0) - before
	fmt.Printf("\nSent %d times: charged %d.\n", len(urls), charged)
	if charged != 1 {
		return errors.New("the failed payment was not charged exactly once")
	}
	return nil
}

// crowd sends one request for each buyer, all at once.
func crowd(urls []string, path, key string) (statuses map[int]int, replayed int, failure error) {
	statuses = map[int]int{}
	var mu sync.Mutex
	var all sync.WaitGroup
	for i := range buyers {
		all.Go(func() {
			response, err := post(urls[i%len(urls)]+path, key)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failure = err
				return
			}
			defer response.Body.Close()
			statuses[response.StatusCode]++
			if response.StatusCode >= http.StatusInternalServerError {
				failure = fmt.Errorf("POST %s: %s", path, response.Status)
			}
			if response.Header.Get("Idempotent-Replayed") != "" {
				replayed++
			}
		})
	}
	all.Wait()
	return statuses, replayed, failure
}

func post(url, key string) (*http.Response, error) {
	request, err := http.NewRequest(http.MethodPost, url, nil)
	if err != nil {
		return nil, err
	}
	if key != "" {
		request.Header.Set("Idempotency-Key", key)
	}
	return http.DefaultClient.Do(request)
}
