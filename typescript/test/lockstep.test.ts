// The contract and the cases in contract/, through the SDK's stdio client, in each era.
import { testCases, testContract } from "../lockstep/index.ts";

testContract();
testCases();
