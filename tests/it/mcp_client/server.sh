# shellcheck shell=bash
# An MCP server whose tools misbehave on request. It notes each start in ./starts.
echo $$ >>starts
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"act","inputSchema":{"type":"object"}},{"name":"other","inputSchema":{"type":"object"}}]}' ;;
    *'"do":"die"'*) echo "out of cheese" >&2; exit 9 ;;
    *'"do":"hang"'*) sleep 600 ;;
    *'"do":"ignore"'*) continue ;;
    *'"do":"fail"'*) result='{"isError":true,"content":[{"type":"text","text":"no such page"}]}' ;;
    *'"tools/call"'*) result='{"content":[{"type":"text","text":"'"$GREETING$ANTHROPIC_API_KEY"'"}]}' ;;
    *) result='{}' ;;
  esac
  echo '{"jsonrpc":"2.0","id":'"$id"',"result":'"$result"'}'
done
