// A server for the listener that the host has opened.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"syscall"
)

func main() {
	if err := syscall.SetNonblock(3, true); err != nil {
		log.Fatal(err)
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		len, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "%s %s with %d bytes\n", r.Method, r.URL.Path, len)
	})))
}
