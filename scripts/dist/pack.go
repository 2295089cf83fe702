package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"path"
	"time"
)

// modTime is the time of every file. It is not zero, of which tar would warn.
var modTime = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

type entry struct {
	name    string
	mode    int64
	content []byte
}

// pack makes a compressed archive of one folder, whose bytes depend on nothing but the arguments.
func pack(dir string, entries []entry) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, e := range entries {
		header := &tar.Header{Name: path.Join(dir, e.name), Mode: e.mode, Size: int64(len(e.content)), ModTime: modTime}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
