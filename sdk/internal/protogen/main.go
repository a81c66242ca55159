// Command protogen turns .proto files into Go messages and gRPC services without protoc. A package runs it with
//
//	//go:generate go run ../internal/protogen .. wire/plugin.proto
//
// The first argument is the include root and the rest are files under it. The output lands beside its source.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: protogen ROOT FILE.proto...")
	}
	if err := generate(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func generate(root string, names []string) error {
	request, err := compile(root, names)
	if err != nil {
		return err
	}
	// A server need not embed a stub, since the service only gains kinds of question and never methods.
	return errors.Join(
		run(root, request, "protoc-gen-go", "paths=source_relative"),
		run(root, request, "protoc-gen-go-grpc", "paths=source_relative,require_unimplemented_servers=false"),
	)
}

// run writes the files that a generator makes of a request.
func run(root string, request *pluginpb.CodeGeneratorRequest, generator, parameter string) error {
	request.Parameter = &parameter
	encoded, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "tool", generator)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(encoded), os.Stderr
	reply, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", generator, err)
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(reply, &response); err != nil {
		return err
	}
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		if err := os.WriteFile(filepath.Join(root, file.GetName()), []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// compile returns the request that protoc would send to a generator.
func compile(root string, names []string) (*pluginpb.CodeGeneratorRequest, error) {
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{root}}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, err
	}
	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: names}
	seen := map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if seen[file.Path()] {
			return
		}
		seen[file.Path()] = true
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor) // a file must follow its imports
		}
		request.ProtoFile = append(request.ProtoFile, lazyAsBytes(protodesc.ToFileDescriptorProto(file)))
	}
	for _, file := range files {
		add(file)
	}
	return request, nil
}

// lazyAsBytes makes each lazy field hold its message's encoding, which is the same on the wire.
func lazyAsBytes(file *descriptorpb.FileDescriptorProto) *descriptorpb.FileDescriptorProto {
	for _, message := range file.MessageType {
		for _, field := range message.Field {
			if field.GetOptions().GetLazy() {
				field.Type, field.TypeName, field.Options = descriptorpb.FieldDescriptorProto_TYPE_BYTES.Enum(), nil, nil
			}
		}
	}
	return file
}
