// A server with one tool.
package main

import (
	"bufio"
	"encoding/json"
	"os"
	"strings"
)

type object = map[string]any

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var request struct {
			Id     any
			Method string
			Params struct{ Arguments struct{ Text string } }
		}
		if json.Unmarshal(lines.Bytes(), &request) != nil || request.Id == nil {
			continue
		}
		slug := strings.ToLower(strings.ReplaceAll(request.Params.Arguments.Text, " ", "-"))
		schema := object{"type": "object", "properties": object{"text": object{"type": "string"}}, "required": []string{"text"}}
		result, known := map[string]object{
			"initialize": {"protocolVersion": "2025-11-25", "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "slug", "version": "1"}},
			"tools/list": {"tools": []object{{"name": "slugify", "inputSchema": schema, "annotations": object{"readOnlyHint": true}}}},
			"tools/call": {"content": []object{{"type": "text", "text": slug}}},
		}[request.Method]
		reply := object{"jsonrpc": "2.0", "id": request.Id, "result": result}
		if !known {
			reply = object{"jsonrpc": "2.0", "id": request.Id, "error": object{"code": -32601, "message": "No"}}
		}
		json.NewEncoder(os.Stdout).Encode(reply)
	}
}
