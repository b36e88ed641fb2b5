// Package api is what oapi-codegen makes of openapi.yaml.
package api

//go:generate go run github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0 -generate types,std-http -package api -o api.gen.go openapi.yaml
