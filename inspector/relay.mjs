// Stands in for a stdio server in a case of several steps: joins its own pipes to the engine's relay, which keeps the
// real server running from one Inspector process to the next.
import { connect } from "node:net";

const relay = connect(Number(process.env.RELAY_PORT), "127.0.0.1");
relay.write(`${process.env.RELAY_KEY}\n`);
relay.on("close", () => process.stdin.destroy());
process.stdin.pipe(relay).pipe(process.stdout);
