package info

import (
	"fmt"
	"testing"
)

func TestReplicasThatAreLoadingOrFrozenDoNotKeepUp(t *testing.T) {
	const text Text = "# Replication\r\nrole:master\r\nconnected_slaves:5\r\n" +
		"slave0:ip=127.0.0.1,port=1,state=online,offset=70,lag=1\r\n" +
		"slave1:ip=127.0.0.1,port=2,state=online,offset=70,lag=0,type=replica\r\n" +
		"slave2:ip=127.0.0.1,port=3,state=online,offset=0,lag=0\r\n" +
		"slave3:ip=127.0.0.1,port=4,state=online,offset=14,lag=10\r\n" +
		"slave4:ip=127.0.0.1,port=5,state=wait_bgsave,offset=0,lag=0\r\n" +
		"master_replid:abc\r\nmaster_replid2:000\r\n"
	if got := fmt.Sprint(text.Replicas()); got != "4 2" {
		t.Errorf("online and keeping up: %s", got)
	}
	if text.Field("master_replid") != "abc" || text.Field("replid") != "" || text.Number("connected_slaves") != 5 {
		t.Error("a field is misread")
	}
}
