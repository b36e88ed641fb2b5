package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/rpclock"
)

// An answer is what retries are to get. A record does not say of which kind that must be, so the flags do.
type answer struct {
	lines []string // that describe it
	store func(ctx context.Context, l *core.Locker, key string, attempt int) error
}

// validAnswer also reads the body.
func (s *session) validAnswer(ended context.Context) (err error) {
	kinds := slices.DeleteFunc([]bool{s.status != 0, s.raw, s.message != "", s.code != ""}, func(given bool) bool { return !given })
	var body []byte
	switch {
	case len(kinds) != 1:
		return usagef("resolve needs either -status, for the key of a route, -message or -code, for an RPC's, or -raw, for one of core.Once")
	case s.status == 0 && len(s.header) > 0:
		return usagef("-header goes with -status")
	case s.bodyFile == "":
		return usagef("resolve needs -body FILE; for an empty body, give -body %s", os.DevNull)
	case s.bodyFile == "-":
		body, err = io.ReadAll(os.Stdin)
	default:
		body, err = os.ReadFile(s.bodyFile)
	}
	if err != nil {
		return usagef("-body: %w", err)
	}
	if s.answer, err = s.newAnswer(body); err != nil {
		return err
	}
	s.answer.lines = append(s.answer.lines, fmt.Sprintf("%d bytes: %s", len(body), excerpt(string(body), 200)))
	return s.answer.store(ended, s.locker, s.name, 1)
}

func (in *invocation) newAnswer(body []byte) (answer, error) {
	switch {
	case in.raw:
		return answer{[]string{"Calls of core.Once will get this result (for the key of a route, use -status):"},
			func(ctx context.Context, l *core.Locker, key string, attempt int) error {
				return l.Resolve(ctx, key, attempt, body)
			}}, nil
	case in.message != "":
		response, err := parseMessage(protoreflect.FullName(in.message), body)
		return rpcAnswer(escape(in.message), rpclock.Outcome{Response: response}), err
	case in.code != "":
		failure, err := parseCode(in.code)
		return rpcAnswer(failure.String(), rpclock.Outcome{Failure: &status.Status{Code: int32(failure), Message: strings.TrimSpace(string(body))}}), err
	}
	return in.httpAnswer(body), nil
}

func (in *invocation) httpAnswer(body []byte) answer {
	// net/http would send JSON as text/plain, which clients do not parse.
	if _, given := in.header["Content-Type"]; !given && json.Valid(body) {
		in.header.Set("Content-Type", "application/json")
	}
	lines := []string{"Retries will get this HTTP response (for a key of core.Once, use -raw; for an RPC's, -message or -code):", fmt.Sprint("Status ", in.status)}
	for _, name := range slices.Sorted(maps.Keys(in.header)) {
		lines = append(lines, escape(name+": "+strings.Join(in.header[name], ", ")))
	}
	if len(in.header) > 1 || len(in.header) == 1 && in.header.Get("Content-Type") == "" {
		lines = append(lines, "(as from a handler, Set-Cookie and hop-by-hop headers are left out)")
	}
	return answer{lines, func(ctx context.Context, l *core.Locker, key string, attempt int) error {
		return httplock.Resolve(ctx, l, key, attempt, in.status, in.header, body)
	}}
}

func rpcAnswer(what string, outcome rpclock.Outcome) answer {
	return answer{[]string{"Retries of the RPC will get this answer (for the key of a route, use -status):", what},
		func(ctx context.Context, l *core.Locker, key string, attempt int) error {
			return rpclock.Resolve(ctx, l, key, attempt, outcome)
		}}
}

// parseMessage needs no schema: the fields stay unknown ones, and are stored as they came.
func parseMessage(name protoreflect.FullName, wire []byte) (proto.Message, error) {
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("response.proto"), Package: new(string(name.Parent())),
		MessageType: []*descriptorpb.DescriptorProto{{Name: new(string(name.Name()))}},
	}, nil)
	if err != nil {
		return nil, usagef("-message wants the full name of the method's response, such as pay.v1.Receipt")
	}
	message := dynamicpb.NewMessage(file.Messages().Get(0))
	if proto.Unmarshal(wire, message) != nil {
		return nil, usagef(`-body is not in protobuf's binary form, as "protoc --encode" or "buf convert" writes it`)
	}
	return message, nil
}

// parseCode takes gRPC's spellings and Connect's.
func parseCode(name string) (code.Code, error) {
	plain := strings.NewReplacer("_", "", "CANCELED", "CANCELLED").Replace
	for known, number := range code.Code_value {
		if number != 0 && plain(known) == plain(strings.ToUpper(name)) {
			return code.Code(number), nil
		}
	}
	return 0, usagef("-code wants an error's code, such as FailedPrecondition; for a success, give -message")
}

func (s *session) resolve(ctx context.Context) error {
	shown, err := s.readSettled(ctx, s.name)
	switch {
	case err != nil:
		return err
	case shown.Resolved && !s.force:
		return errors.New("nothing was changed: the key has been resolved already; -force replaces that answer")
	case shown.State != core.RecordUnknown && !shown.Resolved:
		return fmt.Errorf("nothing was changed: the key's outcome is not unknown, but %s", shown.State)
	}
	present, err := s.detail(ctx, shown)
	if err != nil {
		return err
	}
	if err := confirm(s, present, strings.Join(s.answer.lines, "\n  ")); err != nil {
		return err
	}
	ctx = bridge.WithReview(ctx, bridge.Review{Time: shown.Time, Correct: shown.Resolved})
	if err := s.answer.store(ctx, s.locker, s.name, shown.Attempt); err != nil {
		return unlessChanged(err)
	}
	fmt.Println("Resolved.")
	return nil
}
