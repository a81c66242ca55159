// Package onnxio is the one reader and the one writer of ONNX files. It works on two levels.
//
// A File holds a file's messages without its weights. The elements of a large tensor stay on disk, in the model
// file or beside it, so memory grows with the graph and not with the weights. A job that changes only messages,
// as infer does, saves the File:
//
//	file, err := onnxio.Open(path)
//	defer file.Close()
//	out, err := publish.Begin(publish.Target{Path: output, Source: file, InPlace: true})
//	defer out.Close()
//	model, err := onnxio.Read(file, dim) // a graph to infer on
//	... change file.Model ...
//	written, err := file.Save(ctx, out, onnxio.Storage{})
//
// A job that changes the graph reads it with Edit, which also gives each constant its lazy Data, and writes it
// with Write. An export calls Write too, with no Source.
//
//	model, err := onnxio.Edit(file, dim)
//	... add, remove and replace nodes and constants, at any depth ...
//	written, err := onnxio.Write(ctx, &model.Model, out, onnxio.Options{Source: file})
//
// Graphs, nodes and values point to the messages that they were read from, and Write takes from those, and from
// file.Model, whatever a graph.Model has no field for. Both Save and Write use the File up: call only Close after them.
package onnxio
